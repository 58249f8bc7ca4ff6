import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from bothways.errors import InputError
from bothways.io.reading import read_table
from tests.io.tables import get_labels, get_texts

ROWS = [
    {"id": "007", "text": "Good, cheap; and quick"},
    {"id": "008", "text": 'The "waterproof" jacket leaked'},
    {"id": "009", "text": "Café crème \u2013 it\u2019s lovely"},
    {"id": "N/A", "text": "null"},
    {"id": "011", "text": ""},
    {"id": "012", "text": "Two\nlines"},
]


def serialize_csv(separator=",", line_end="\r\n", **options):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, **options)
    writer.writerows([list(ROWS[0]), *(row.values() for row in ROWS)])
    return file.getvalue().replace("\r\n", line_end)


@pytest.mark.parametrize("name", ["f.csv", "f.tsv", "f.txt", "-"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_detects_separator_and_line_ending(read, name, separator, line_end):
    assert read(serialize_csv(separator, line_end), name).rows == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_detects_encoding(read, encoding):
    table = read(serialize_csv().encode(encoding))
    assert table.rows == ROWS
    assert any("`encoding`" in note for note in table.notes) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Livré à temps mais déjà cassé", "cp1252"),
        ("It cost £20", "cp1252"),
        ("Przesyłka dotarła późno i była uszkodzona", "cp1250"),
        ("Zásilka přišla pozdě a byla poškozená", "cp1250"),
        ("Kargo çok geç geldi ve kutu açıktı", "cp1254"),  # noqa: RUF001
        ("Отличный товар", "cp1251"),
        ("Посылка пришла поздно", "koi8-r"),
        ("Πακέτο έφτασε αργά", "cp1253"),
        ("とても良い商品です。", "cp932"),
        ("包裹到得很晚而且已经损坏了", "gbk"),
        ("배송이 너무 늦었고 상자가 열려 있었습니다", "cp949"),
    ],
)
def test_detects_code_page_of_other_script(read, text, encoding):
    assert get_texts(read(f"id,text\n1,{text}\n".encode(encoding))) == [text]


def test_code_page_note_shows_decoded_words(read):
    [note] = read("id,text\n1,Très bon café\n".encode("cp1252")).notes
    assert "was read as Windows-1252, as in 'Très', 'café'. If that is wrong, set `encoding`." in note


def test_directory_has_one_note_per_code_page(tmp_path):
    files = [("Un café noir", "cp1252"), ("Déjà cassé", "cp1252"), ("Отличный товар", "cp1251"), ("Café", "utf-16")]
    for index, (text, encoding) in enumerate(files):
        (tmp_path / f"{index}.txt").write_text(text, encoding)
    table = read_table(tmp_path)
    assert get_texts(table) == [text for text, _ in files]
    western, cyrillic = (note for note in table.notes if "`encoding`" in note)
    assert "0.txt was read as Windows-1252, as in 'café'" in western
    assert "2.txt was read as Windows-1251" in cyrillic


def test_directory_reports_linked_subdirectory(tmp_path):
    (tmp_path / "ham").mkdir()
    (tmp_path / "ham" / "1.txt").write_text("See you at noon")
    (tmp_path / "ham" / "all").symlink_to(tmp_path)
    table = read_table(tmp_path)
    assert get_texts(table) == ["See you at noon"]
    assert f"Left out the links to directories in {tmp_path}: 'ham/all'." in table.notes


def test_directory_ignores_spark_marker_files(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "part-0.parquet").touch()
    with pytest.raises(InputError, match=r"no text files, but only files that end in '\.parquet'"):
        read_table(str(tmp_path))


def test_encoding_option_is_obeyed(read):
    assert get_texts(read("text\nświetny\n".encode("cp1250"), encoding="cp1250")) == ["świetny"]


def test_detects_encoding_after_long_ascii_prefix(read):
    assert get_texts(read(("text\n" + "plain words\n" * 30_000 + "a café\n").encode("cp1252")))[-1] == "a café"


@pytest.mark.parametrize(
    "content",
    [
        "Customer feedback\n" + serialize_csv(),
        "Reviews, May 2024\n\n" + serialize_csv(),
        "Reviews,\nExported today,\n,\n" + serialize_csv(),
        "Reviews, all of them\n" + serialize_csv(";"),
        "sep=;\n" + serialize_csv(";"),
        "\n\n" + serialize_csv(),
        "# One\n" * 12 + serialize_csv(";"),
        serialize_csv().replace("008", ",\r\n \r\n008"),
        serialize_csv(line_end="\n\n"),
        serialize_csv(line_end="\r\r\n"),
        serialize_csv() + ",\n,\n\n",
        serialize_csv(line_end=",,\n"),
        serialize_csv(quoting=csv.QUOTE_ALL),
        serialize_csv().rstrip(),
    ],
)
def test_equivalent_layouts_give_same_rows(read, content):
    assert read(content).rows == ROWS


@pytest.mark.parametrize(("name", "header"), [("f.csv", "Review"), ("-", "text")])
def test_single_column_keeps_commas(read, name, header):
    content = header + '\ngood, cheap\n"bad, slow"\n\nfine, thanks\nok, text\n\n'
    assert get_texts(read(content, name)) == ["good, cheap", "bad, slow", "", "fine, thanks", "ok, text"]


def test_title_with_comma_changes_no_cell(read):
    assert get_texts(read("Reviews, May\nid,text\n1, a\n2,b\n")) == [" a", "b"]


def test_commas_in_title_and_texts_are_not_separator(read):
    assert read("Reviews, May\nid;text\n1;Good, cheap\n").rows == [{"id": "1", "text": "Good, cheap"}]


def test_text_resembling_header_is_row(read):
    assert get_texts(read("text\nthanks,question\nfine\ngood\n")) == ["thanks,question", "fine", "good"]


@pytest.mark.parametrize("name", ["f.csv", "f.txt"])
def test_nul_character_is_kept(read, name):
    assert get_texts(read("text\n" + "plain words\n" * 20 + "a\0b\n", name))[-1] == "a\0b"


def test_space_after_separator_is_skipped_if_header_has_it(read):
    assert read('id, text\n1, "a, b"\n').rows == [{"id": "1", "text": "a, b"}]
    assert get_texts(read("id,text\n1, a\n")) == [" a"]


def test_tsv_quotes_can_be_literal(read):
    expected = ['"Waterproof" it is not', '"Never again', "fine", 'it is 5"']
    assert get_texts(read("id\ttext\n" + "".join(f"1\t{text}\n" for text in expected), "f.tsv")) == expected
    assert get_texts(read('id\ttext\n1\t"Never\n2\tit is 5"\n', "f.tsv")) == ['"Never', 'it is 5"']
    assert get_texts(read('id\ttext\n1\t"Dear all,\n\tno"\n', "f.tsv")) == ["Dear all,\n\tno"]


def test_repeated_names_and_short_rows_lose_no_cell(read):
    table = read(",text,text,text_2\n0,a,b,c\n1,d\n,,,\n2,e,f,g\n")
    assert table.columns == ["", "text", "text_3", "text_2"]
    assert ["".join(row.values()) for row in table.rows] == ["0abc", "1d", "2efg"]
    assert "repeats are called 'text_3'" in table.notes[0]
    assert "line 4" in table.notes[1]
    assert "line 3" in table.notes[2]


@pytest.mark.parametrize("name", ["f.csv", "-"])
def test_large_cell_is_read_whole(read, name):
    text = "long, long\n" * 200_000
    assert get_texts(read(f'id;text\n1;"{text}"\n2;short\n', name)) == [text, "short"]


@pytest.mark.parametrize("name", ["f.txt", "-"])
@pytest.mark.parametrize(
    "lines",
    [
        ["good, cheap", "bad, slow"],
        ['"Waterproof" it is not', "", " form\u2028feed ", '"open'],
        ["Feedback"],
        ["Product question", "The lid will not shut", "Comment"],
        ["Feedback", "", "text", "It broke"],
        ["{x} is a set", "[1] is a list"],
    ],
)
def test_plain_lines_are_unchanged(read, name, lines):
    assert get_texts(read("\r\n".join(lines) + "\r\n\r\n", name)) == lines


@pytest.mark.parametrize("name", ["f.jsonl", "f.json", "-"])
@pytest.mark.parametrize(
    "content",
    [
        '{"id": "007", "text": "a\u2028b"}\r\n\n{"text": null, "n": [1.5, NaN]}\n',
        '[\n {"id": "007", "text": "a\u2028b"},\n {"text": null, "n": [1.5, null]}\n]',
    ],
)
def test_json_array_and_json_lines_give_same_rows(read, name, content):
    table = read(content, name)
    assert table.columns == ["id", "text", "n"]
    assert table.rows == [{"id": "007", "text": "a\u2028b"}, {"text": None, "n": [1.5, None]}]


def test_options_override_extension(read):
    assert get_texts(read("id,text\n1,a\n", format="lines")) == ["id,text", "1,a"]
    assert get_texts(read("id:text\n1:a,b\n", "f.dat", separator=":")) == ["a,b"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("\ufeff \n", {}, "is empty"),
        ("id,text\n", {}, "no rows below its header, 'id', 'text'"),
        (",\n,\n", {}, "no rows"),
        ("{}", {"name": "f.json"}, "no rows"),
        ("id,text\n1,fine\n2,good, cheap\n", {}, "Line 3 .* 3 cells"),
        ("1,good\n2,bad,slow\n3,fine\n", {"header": False}, "Line 2 .*`format=.lines.`"),
        ('id,text\n1,fine\n2,"open\n3,fine\n', {}, "line 3 .* quote"),
        ('id,text\n1,"open\n2,"closed"\n', {"name": "-"}, "line 2 of standard input .* quote"),
        ('{"text": "a"}\n{"text": \n', {"name": "f.jsonl"}, "Line 2 .* JSON"),
        ('{"text": "a", "text": "b"}\n', {"name": "f.jsonl"}, "repeats a key"),
        ('{"text": "a"}\n7\n', {"name": "f.jsonl"}, "Line 2 .* no JSON object"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "not a text file"),
        (gzip.compress(b"text\na\n", mtime=0)[:-6], {"name": "f.csv.gz"}, "cut short"),
        (b"PK\x03\x04", {"name": "f.zip"}, "Unpack"),
        ("text\na\n", {"sheet": "May"}, "no workbook"),
        (b"PK\x03\x04", {"name": "f.xlsx"}, "workbook"),
        (b"PAR1", {"name": "f.parquet"}, "Parquet"),
        (b"text\ncaf\xe9\n", {"encoding": "utf-8"}, "Line 2 .* not utf-8"),
        ("text\na\n", {"encoding": "klingon"}, "no encoding 'klingon'"),
        ("text\na\n", {"format": "xml"}, "no format 'xml'"),
        ("text\na\n", {"separator": "::"}, "one character"),
    ],
)
def test_error_names_cause(read, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(content, **options)


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        (gzip.compress, "f.csv.gz"),
        (gzip.compress, "-"),
        (bz2.compress, "f.bz2"),
        (partial(bz2.compress, compresslevel=1), "f.bz2"),
        (lzma.compress, "f.xz"),
    ],
)
def test_reads_compressed_file(read, pack, name):
    assert read(pack(serialize_csv(";").encode("cp1252")), name).rows == ROWS


def test_invalid_byte_error_names_line(read):
    with pytest.raises(InputError, match=r"Line 60002 .* not utf-8"):
        read(("text\n" + "un café\n" * 60_000).encode() + b"caf\xe9\n")


@pytest.mark.parametrize(("name", "content"), [("f.txt", "a\n" + "b" * 200), ("f.jsonl", f'"{"b" * 200}"')])
def test_line_over_limit_is_refused(read, monkeypatch, name, content):
    monkeypatch.setattr("bothways.io.decoding.MAX_CELL_LENGTH", 100)
    with pytest.raises(InputError, match="longer than the limit"):
        read(content, name)


def test_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "missing.csv")


def test_example_file_reads_without_notes():
    table = read_table(Path(__file__).parents[2] / "examples" / "reviews.csv")
    assert (table.columns, len(table), table.notes) == (["id", "text"], 12, [])


def test_csv_round_trip_imports_no_large_library(tmp_path):
    (tmp_path / "in.csv").write_text('id,text\n1,"good, cheap"\n')
    code = """import sys
from bothways.io import reading
from bothways.io import writing
table = reading.read_table("in.csv")
writing.write_table("out.csv", table)
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "in.csv").read_text()
    assert not {"chardet", "clevercsv", "numpy", "pandas", "pyarrow", "python_calamine", "xlsxwriter"} & set(loaded)


def test_reads_published_files(shared_directory):
    def read_raw(name):
        return read_table(shared_directory / "data" / "raw" / name)

    def count_labels(table):
        return Counter(get_labels(table))

    polarity, subjective, questions = read_raw("rt-polarity.all"), read_raw("subj.all"), read_raw("trec_test.txt")
    assert (count_labels(polarity), count_labels(subjective)) == ({"0": 16, "1": 44}, {"0": 60})
    assert "el ladrón de orquídeas" in get_texts(polarity)[59]
    assert ("héroes" in get_texts(subjective)[20], get_texts(subjective)[40].count("\u2013")) == (True, 2)
    assert (len(questions), len(count_labels(questions)), get_texts(questions)[2]) == (60, 20, "Who was Galileo ?")
    banking = read_raw("banking77_test.csv")
    assert get_texts(banking)[26] == "\nWhere can I get my PIN unblocked?"
    assert count_labels(banking) == {"pin_blocked": 27, "contactless_not_working": 31}
    assert count_labels(read_raw("sib200_deu_test.tsv")) == {"science/technology": 51, "travel": 8}
    news = read_raw("ag_news_test.csv")
    assert count_labels(news) == {"1": 15, "2": 11, "3": 5, "4": 29}
    assert "A second\\team" in get_texts(news, "column_3")[1]
    with pytest.raises(InputError, match=r"'column_2' \(such as 'Fears.*'column_3'.*`column`"):
        get_texts(news)
    emotions = read_raw("goemotions_test.tsv")
    assert (len(emotions), sum("," in cell for cell in emotions.read_texts("column_2"))) == (60, 12)
    assert get_texts(emotions) == emotions.read_texts("column_1")
    assert not any('""' in text for text in get_texts(emotions))


@pytest.mark.parametrize("word", ["failed", "échoué"])
def test_ansi_escape_codes_are_text(tmp_path, word):
    lines = [f"\x1b[31mjob {word} today\x1b[0m"] * 3
    (tmp_path / "run.log").write_text("\n".join(lines), encoding="utf-8")
    assert read_table(tmp_path / "run.log").read_texts("text") == lines


@pytest.mark.parametrize("line_number", [2, 5])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_invalid_byte_in_utf8_is_refused_rather_than_garbled(read, line_number, line_end):
    lines = [b"text", *["Déjà reçu".encode()] * 4]
    lines[line_number - 1] = b"D\xc3"
    with pytest.raises(InputError, match=f"Line {line_number} .* not utf-8"):
        read(line_end.join([*lines, b"ok"]))


def test_separator_detection_ignores_quoted_cell_cut_by_sample(read):
    text = "Dear all, hello\n" * 500
    assert read(f'id;text\n1;"{text}"\n').rows == [{"id": "1", "text": text}]


def test_header_option_applies_to_plain_lines(read):
    assert read('Meinung\n"gut", ja\n', "f.txt", format="lines", header=True).rows == [{"Meinung": '"gut", ja'}]


def test_omitted_lines_are_counted(read):
    notes = " ".join(read("Export\n\nid,text\n1,a\n,\n2,b\n\n\n\n").notes)
    assert all(count in notes for count in ["2 line(s) above", "1 empty row(s)", "3 blank line(s) at the end"])
