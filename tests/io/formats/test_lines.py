import pytest

from bothways.errors import InputError
from bothways.io.columns import select_label_column, select_text_columns
from bothways.io.reading import read_table

TEXTS = [f'{word} "film" , really' for word in ["a", "the", "one", "this", "that", "some"] * 2]


@pytest.mark.parametrize("labels", [["0", "1"], ["NUM:date", "LOC:city"], ["__label__a", "__label__b"]])
def test_detects_labelled_lines(read, labels):
    rows = [{"label": label, "text": text} for label, text in zip(labels * 6, TEXTS, strict=True)]
    assert read("".join(f"{row['label']} {row['text']}\n" for row in rows), "f.all").rows == rows


@pytest.mark.parametrize(
    "lines",
    [
        [f"{start} {text}" for start, text in zip(["1 star:", "5 stars:"] * 6, TEXTS, strict=True)],
        [f"{number} {text}" for number, text in enumerate(TEXTS)],
    ],
)
def test_leading_number_can_be_part_of_text(read, lines):
    assert read("\n".join(lines), "f.txt").read_texts("text") == lines


def test_labelled_lines_format_accepts_any_label(read):
    assert read("spam Buy now\n", "f.txt", format="labelled-lines").rows == [{"label": "spam", "text": "Buy now"}]


def test_directory_gives_one_row_per_file(tmp_path):
    files = {
        "up/b.txt": "Très bien, déjà reçu, merci à vous\r\n".encode("cp1252"),
        "down/a.TXT": "no\nno".encode("utf-16"),
    }
    for name, data in (files | {"up/a.md": b"", "up/.DS_Store": b"\0", ".git/x.txt": b"x", "out.csv": b"x"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    table = read_table(tmp_path)
    assert [list(row.values()) for row in table.rows] == [
        ["down/a.TXT", "down", "no\nno"],
        ["up/a.md", "up", ""],
        ["up/b.txt", "up", "Très bien, déjà reçu, merci à vous\r\n"],
    ]
    assert (select_text_columns(table), select_label_column(table), len(table)) == (("text",), "folder", 3)
    assert "'.csv'" in table.notes[0]
    assert read_table(tmp_path / "up").columns == ["file", "text"]


def test_directory_without_text_files_is_refused(tmp_path):
    (tmp_path / "part-0.parquet").touch()
    with pytest.raises(InputError, match=r"no text files.*'\.parquet'"):
        read_table(tmp_path)
