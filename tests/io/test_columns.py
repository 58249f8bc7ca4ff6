import pytest

from bothways.errors import InputError
from bothways.io.columns import find_label_column, select_field_columns, select_label_column, select_text_columns
from bothways.io.table import Table
from tests.io.tables import build_table


def test_get_column_prefers_exact_match():
    table = build_table([{"Review Text ": "a", "ID": "1", "id": "2"}])
    assert [table.get_column(name) for name in ["review text", "ID", "id"]] == ["Review Text ", "ID", "id"]
    with pytest.raises(InputError, match="any of 'ID', 'id'"):
        table.get_column("Id")
    with pytest.raises(InputError, match=r"no column 'body'\. Its columns are 'Review Text ', 'ID', 'id'"):
        table.get_column("body")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"anything": "a"}, "anything"),
        ({"review": "a", "Text": "b"}, "Text"),
        ({"review_id": "r1", "title": "a", "reviewBody": "b"}, "reviewBody"),
        ({"label_text": "joy", "sentence": "b"}, "sentence"),
        ({"id": "r1", "review": "4.5", "gripe": "b", "label": "x"}, "gripe"),
        ({"id": "1", "comments": ""}, "comments"),
        ({"id": "1", "text": "007"}, "text"),
        ({"ref": "AB-12", "gripe": "it broke at once", "done": True}, "gripe"),
    ],
)
def test_selects_text_column(row, expected):
    assert select_text_columns(build_table([row])) == (expected,)


@pytest.mark.parametrize("names", [("review", "comment"), ("premise", "hypothesis"), ("text", "text_2")])
def test_ambiguous_text_columns_are_listed(names):
    with pytest.raises(InputError, match=rf"'{names[0]}' \(such as 'a'\), '{names[1]}' \(such as 'b'\).*`column`"):
        select_text_columns(build_table([dict(zip(names, "ab", strict=True))]))


def test_selects_label_column():
    assert select_label_column(build_table([{"text": "a", "Category": "x"}])) == "Category"
    assert select_label_column(build_table([{"text": "a", "topic": "x", "label": "y"}])) == "label"
    assert select_label_column(build_table([{"text": "a", "kind": "x"}]), "Kind") == "kind"
    assert find_label_column(build_table([{"text": "a", "kind": "x"}])) is None
    for row in [{"text": "a"}, {"topic": "x", "sentiment": "y"}]:
        with pytest.raises(InputError, match="`label_column`"):
            select_label_column(build_table([row]))


def test_records_contain_strings():
    rows = [{"body": None, "N": 7}, {"N": ["é", True]}, {"body": "cut \ud83d", "N": "007"}]
    table = Table("f", ["body", "N"], rows)
    assert table.read_records(select_field_columns(table, ["text", "n"], None)) == [
        {"text": "", "n": "7"},
        {"text": "", "n": '["é", true]'},
        {"text": "cut \ufffd", "n": "007"},
    ]
    assert table.read_records(select_field_columns(table, ["text"], "n"))[0] == {"text": "7"}
    with pytest.raises(InputError, match="leave out `column`"):
        table.read_records(select_field_columns(table, ["body"], "N"))


STORY = "I was charged twice for my order and want it back"
OUTPUT = {
    "prediction": "faulty product",
    "probability": "0.5",
    "note": "left blank: no label is likely enough to be given",
}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"What happened": STORY, "Comment": "called back"}, None),
        ({"What happened": "it broke at once", "Comment": ""}, None),
        ({"What happened": STORY, "Comment": f"{STORY} {STORY}"}, None),
        ({"name": "Ann de Vries", "review": STORY}, "review"),
        ({"review": "it broke", **OUTPUT}, "review"),
        ({"gripe": STORY, **OUTPUT}, "gripe"),
    ],
)
def test_conventional_name_beside_other_prose_is_ambiguous(row, expected):
    if expected:
        assert select_text_columns(build_table([row])) == (expected,)
    else:
        with pytest.raises(InputError, match=r"'What happened' \(such as .*'Comment' \(such as .*`column`"):
            select_text_columns(build_table([row]))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"body": STORY, "title": "Not what I hoped for"}], ("title", "body")),
        ([{"Email subject": "Charged twice", "text": STORY, **OUTPUT}], ("Email subject", "text")),
        ([{"Headline": STORY, "What happened": STORY}], ("Headline", "What happened")),
        ([{"headline": STORY, "country": "Peru"}], ("headline",)),
        ([{"job_title": "Head of sales", "text": STORY}], ("text",)),
        ([{"subject": f"P{index}", "text": STORY} for index in range(4)], ("text",)),
        ([{"subject": "History of modern art", "text": f"{STORY} {index}"} for index in range(4)], ("text",)),
        ([{"answer": STORY, "text": f"{STORY} {index}"} for index in range(4)], ("text",)),
        ([{"label": "", "text": STORY, "chosen_by": "doubt", "title": "Charged twice", "reply": STORY}], ("text",)),
    ],
)
def test_title_is_selected_with_its_body(rows, expected):
    table = build_table(rows)
    assert select_text_columns(table) == expected
    assert any("joined" in note for note in table.notes) == (len(expected) > 1)


@pytest.mark.parametrize(
    "row",
    [
        {"text": STORY, "reply": STORY},
        {"title": "Charged twice", "review": STORY, "reply": STORY},
        {"headline": STORY, "author": "Ann Vries"},
    ],
)
def test_several_prose_columns_are_all_listed(row):
    with pytest.raises(InputError, match=".*".join([*row, "`column`"])):
        select_text_columns(build_table([row]))


def test_column_with_another_role_is_not_selected():
    table = build_table([{"subject": "Charged twice", "text": STORY, "reply": STORY}])
    assert select_field_columns(table, ["text", "reply"], None, ["subject"]) == {"text": ("text",), "reply": ("reply",)}


def test_record_joins_non_blank_cells_in_the_given_order():
    table = build_table([{"a": " x ", "b": "y"}, {"a": "x", "b": " "}, {"a": None, "b": 7}, {"a": "", "b": ""}])
    field_columns = select_field_columns(table, ["text"], ["B", "a", "b"])
    assert [record["text"] for record in table.read_records(field_columns)] == ["y\nx", "x", "7", ""]


def test_selection_among_several_columns_adds_one_note():
    table, single_column = build_table([{"review": "a", "Category": "x"}]), build_table([{"review": "a"}])
    select_text_columns(table, "review"), select_label_column(table, "category"), select_text_columns(single_column)
    assert table.notes == single_column.notes == []
    select_text_columns(table), select_text_columns(table), select_label_column(table)
    assert table.notes == [
        "The texts of f.csv are taken from its column 'review'. For another, give `column`.",
        "The labels of f.csv are taken from its column 'Category'. For another, give `label_column`.",
    ]


@pytest.mark.parametrize("input_cells", [{}, {"Category": "web"}, {"label": "x"}])
def test_prediction_column_is_never_selected_implicitly(input_cells):
    with pytest.raises(InputError, match='label_column="prediction"'):
        select_label_column(build_table([{"text": "a", **input_cells, **OUTPUT}]))
    assert (
        select_label_column(build_table([{"text": "a", "label": "x", "prediction": "of another program"}])) == "label"
    )
