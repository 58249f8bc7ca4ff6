import random

import pytest

from bothways.errors import InputError
from tests.io.tables import get_cells, get_labels, get_texts, serialize_grid

TEXTS = ["The kettle boils fast.", "It broke after a day", "Loud, but it works.", "Never again!"]
LABELS = ["up", "down", "up", "down"]


def format_rows(pattern):
    return "".join(pattern.format(n=n, text=TEXTS[n], label=LABELS[n]) + "\n" for n in range(4))


@pytest.mark.parametrize("name", ["f.csv", "f.txt"])
@pytest.mark.parametrize(
    "pattern", ['"{text}",{label}', "{label};{text}", "{n}\t{text}\t{label}", 'r-{n},2024-05-0{n},"{text}",{label}']
)
def test_headerless_file_gives_texts_and_labels(read, pattern, name):
    table = read(format_rows(pattern), name)
    assert (get_texts(table), get_labels(table)) == (TEXTS, LABELS)
    assert "no header" in table.notes[0]


@pytest.mark.parametrize("above", ["", "Review\n", "sep=,\n# From the CRM\ntext\n"])
@pytest.mark.parametrize("pattern", ["{text}", '"{text}"'])
def test_single_column_is_read_with_or_without_header(read, above, pattern):
    assert get_texts(read(above + format_rows(pattern))) == TEXTS


def test_comma_in_every_text_is_not_separator(read):
    expected = ["Good value, would buy again.", "Too small, sent it back.", "Fine, I suppose."]
    assert get_texts(read("\n".join(expected))) == expected


def test_question_above_questions_is_data(read):
    expected = ["Where is my card?", "Who was Galileo?", "How far is Aspen?"]
    assert get_texts(read("\n".join(expected))) == expected


@pytest.mark.parametrize(
    "content",
    [
        "Great\nBad\n",
        "No comment\nBad\n",
        "What did you think of us?\n" + format_rows("{text}"),
        "Please give a reason for your score.\n" + format_rows("{text}"),
        "Gerät,Farbe\nKettle,red\nToaster,blue\n",
        "Can I change my rating?,review\n" + format_rows('"{text}",{label}'),
        "What year did it open?,number\n" + format_rows('"{text}",{label}'),
        "Review,Day on which the last order was placed\n" + format_rows('"{text}",May'),
        "0,1\n" + format_rows('"{text}",{label}'),
        "Ticket,,Review,\nid,date,text,label\n" + format_rows('{n},May,"{text}",{label}'),
    ],
)
def test_ambiguous_first_row_is_refused(read, content):
    with pytest.raises(InputError, match=r"`column`.*`header=False`"):
        get_texts(read(content))
    assert len(read(content, header=False)) == len(read(content, header=True)) + 1 == content.count("\n")


@pytest.mark.parametrize(
    "header",
    ["Timestamp,What did you think?", "Respondent,What did you think?", "Date,The kettle is as good as I expected."],
)
def test_survey_question_is_column_name(read, header):
    assert get_texts(read(header + "\n" + format_rows('2024-05-0{n} 10:00,"{text}"'))) == TEXTS


@pytest.mark.parametrize(
    ("name", "value"), [("Timestamp", "2024/05/0{n} 3:10:11 PM GMT+2"), ("Email", "user{n}@example.com")]
)
def test_conventional_name_above_codes_is_header(read, name, value):
    assert get_texts(read(f"{name},The staff were friendly.\n" + format_rows(value + ',"{text}"'))) == TEXTS


def test_sentence_beside_missing_number_is_data(read):
    assert len(read("N/A,It came in a torn box.\n" + format_rows('{n},"{text}"'))) == 5


@pytest.mark.parametrize("title", ["", "Umfrage\n\n", "Umfrage,\nMai 2024,\n"])
def test_expected_column_identifies_header(read, title):
    content = title + "Gerät,Meinung\n" + format_rows('{label},"{text}"')
    with pytest.raises(InputError, match=r"is a header.*`column`"):
        get_texts(read(content))
    assert get_texts(read(content, expected_columns=["meinung"]), "meinung") == TEXTS


def test_expected_column_can_be_sentence(read):
    heading = "Tell us how your stay was."
    assert get_texts(read(f"{heading}\n" + format_rows("{text}"), expected_columns=[heading]), heading) == TEXTS


def test_expected_numbered_column_implies_no_header(read):
    assert get_texts(read("a,Great\nb,Bad\n", expected_columns=["column_2"]), "column_2") == ["Great", "Bad"]
    assert get_texts(read("text,label\nGreat,a\n", expected_columns=["column_2"])) == ["Great"]


def test_single_column_quotes_can_be_literal(read):
    expected = ['"Waterproof" it is not, sadly', "fine", '"Best ever"']
    assert get_texts(read("text\n" + "\n".join(expected))) == expected


def test_tab_takes_precedence_over_decimal_comma(read):
    expected = ["Up 1,5 in May,June.", "Down 2,5 in July,August", "Flat at 3,5 in March,April"]
    assert get_texts(read("".join(f"{text}\tnews\n" for text in expected))) == expected


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize(
    "names", ["Name,Subject,Channel", "Name,Subject,", ",Subject,Channel", "Name,Subject,Day of the last order"]
)
def test_row_of_conventional_names_in_data_stays_data(read, names, header):
    table = read(
        f"{names}\nAl,It broke on day one,Phone\nBo,Question,Email\nCy,It works very well,Chat\n", header=header
    )
    assert table.read_texts("Subject") == ["It broke on day one", "Question", "It works very well"]


def test_code_above_codes_is_data(read):
    assert len(read("T-7,Question,Email\n" + format_rows('T-1{n},"{text}",{label}'))) == 5


def test_stray_cell_beside_single_column_does_not_move_header(read):
    assert len(read("Feedback,,\nGood,,\nBad,,Email\nFine,,\nSlow,,\n")) == 4


@pytest.mark.parametrize(
    ("title", "header", "pattern"),
    [
        ("All of the answers that were sent in May.", "text", "{text}"),
        ("Source,CRM\nExported by,Ann", "id,text", '{n},"{text}"'),
    ],
)
def test_title_as_wide_as_table_needs_header_and_column_options(read, title, header, pattern):
    content = f"{title}\n\n{header}\n" + format_rows(pattern)
    with pytest.raises(InputError, match=r"title.*`header=True` with `column`"):
        get_texts(read(content))
    assert get_texts(read(content, header=True, expected_columns=["text"])) == TEXTS


@pytest.mark.parametrize("title", ["Export 2024", "Customer feedback export", "Spring survey report"])
@pytest.mark.parametrize(("header", "columns"), [("text", []), ("Comment", []), ("Meinung", ["Meinung"])])
def test_heading_above_single_column_is_title(read, title, header, columns):
    table = read(f"{title}\n\n{header}\n" + format_rows("{text}"), expected_columns=columns)
    assert (table.columns, get_texts(table)) == ([header], TEXTS)
    assert "Left out 2 line(s)" in table.notes[0]


def test_default_header_among_data_adds_note(read):
    table = read("Reviews\n\ntext\n" + format_rows("{text}"))
    assert get_texts(table) == ["", "text", *TEXTS]
    assert "'text'" in table.notes[0]


@pytest.mark.parametrize(("header", "pattern"), [("text", '"{text}"'), ("id,text", '{n},"{text}"')])
def test_code_fence_is_not_row(read, header, pattern):
    assert get_texts(read(f"```csv\n{header}\n{format_rows(pattern)}```\n")) == TEXTS
    assert len(read(f"{header}\n{format_rows(pattern)}```\n")) == 5


@pytest.mark.parametrize("name", ["f.csv", "f.tsv", "f.xlsx"])
@pytest.mark.parametrize(
    ("first_row", "has_header"),
    [
        (["id", "text", "label"], True),
        (["Name", "Subject", "Channel"], True),
        (["Name", "How was your stay?"], True),
        (["Gerät", "Meinung"], None),
        (["Feedback"], True),
        (["What did you think?"], None),
        (["T-1001", "Product question", "Email"], False),
        (["The lid of the kettle will not shut.", "down"], False),
        (["The lid of the kettle will not shut."], False),
    ],
)
def test_header_like_data_never_changes_rows(read, name, first_row, has_header):
    width = len(first_row)
    for seed in range(25):
        rng = random.Random(seed)
        column = rng.choice(["Remarks", first_row[-1] if has_header is not False else "column_1"])
        options = {"expected_columns": rng.choice([[], [column]])}
        title = rng.choice([[], [["Reviews"]], [["Export of May"], []]]) if width > 1 and has_header else []
        rows = [[rng.choice(TEXTS + LABELS) for _ in range(width)] for _ in range(rng.randint(2, 6))]
        blank_indices = rng.choices(range(len(rows)), k=rng.randrange(3))

        words = ["text", "Comment", "Product question", column, *first_row]
        replaced_rows = [
            first_row if rng.random() < 0.3 else [rng.choice([cell, rng.choice(words)]) for cell in row] for row in rows
        ]
        layouts = []
        for data_rows in (rows, replaced_rows):
            body = [cells for index, row in enumerate(data_rows) for cells in [[]] * blank_indices.count(index) + [row]]
            table = read(serialize_grid([*title, first_row, *body], name, random.Random(seed)), name, **options)
            expected_rows = [first_row] * (table.has_header is False) + data_rows
            assert [cells for cells in get_cells(table) if any(cells)] == expected_rows, seed
            layouts.append((table.has_header, table.columns, len(table)))
        assert layouts[0] == layouts[1], seed
        if not options["expected_columns"]:
            # A first row that a blank row follows could be a title.
            assert table.has_header is (None if has_header is False and 0 in blank_indices else has_header), seed
