import pytest
from numpy.testing import assert_array_equal

from bothways.jobs.serialization import deserialize_predictions, serialize_predictions
from tests.jobs.fakes import KeywordPredictor

TEXTS = ["good\n\ud83d", "", "neither", "bad " * 100]
[PREDICTIONS] = KeywordPredictor(batch_size=4, extras=["words"]).iter_predictions({"text": text} for text in TEXTS)


def test_predictions_round_trip_exactly_as_one_line():
    data = serialize_predictions([PREDICTIONS])
    (restored,) = deserialize_predictions(data)
    assert b"\n" not in data
    assert_array_equal(restored.log_probabilities, PREDICTIONS.log_probabilities)
    assert (restored.labels, restored.extras) == (PREDICTIONS.labels, PREDICTIONS.extras)
    assert repr(restored.statuses) == repr(PREDICTIONS.statuses)  # enums are equal to integers


def test_other_version_is_rejected():
    with pytest.raises(ValueError, match="version"):
        deserialize_predictions(serialize_predictions([PREDICTIONS]).replace(b'"version":3', b'"version":4'))
