import pytest

from bothways import InputError
from bothways.config.template import Template


def test_label_between_columns_is_refused():
    with pytest.raises(InputError, match="between its columns"):
        Template.parse("{premise}? {label}, {hypothesis}")


def test_mistyped_label_field_is_not_taken_for_column():
    assert Template.parse("It was { Label }.") == Template.parse("It was {label}.")
    with pytest.raises(InputError, match=r"has no \{label}"):
        Template.parse("It was {sentiment}.")
