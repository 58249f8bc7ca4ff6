"""Validates what a server returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bothways.errors import InputError
from bothways.models.protocols import FloatArray
from bothways.models.remote.connection import Connection, RequestRejectedError

_MAX_ROUTE_DIFFERENCE = 0.1  # nats per token; in 16 bits or fewer, scores vary with the shape of the batch


class InvalidResponseError(ValueError):
    """A defect of a response. The message completes the sentence "The response ..."."""


@contextmanager
def convert_parse_errors(
    connection: Connection, default_defect: str = "contains no scores for the prompt's tokens"
) -> Iterator[None]:
    """Convert an error from parsing a response to a RequestRejectedError."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        defect = error if isinstance(error, InvalidResponseError) else default_defect
        raise RequestRejectedError(f"The response of the server at {connection.root} {defect}.") from None


def parse_logprobs(values: list[Any], minus_infinity: float = -np.inf) -> FloatArray:
    """Return `values` as an array. JSON has no infinity, so a server writes `minus_infinity` in its place."""
    scores = np.array(values, dtype=np.float64)  # null becomes NaN
    if scores.ndim != 1 or not (scores <= 0).all():
        raise InvalidResponseError("contains scores that are missing or positive")
    return np.where(scores <= minus_infinity, -np.inf, scores)


def are_scores_close(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two routes of one server give the same scores, to within its rounding."""
    return first.shape == second.shape and bool(np.abs(first - second).mean() <= _MAX_ROUTE_DIFFERENCE)
