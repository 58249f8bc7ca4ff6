"""Checks of a column of true labels, which may be the wrong one, hold typos, or hold only class indices."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bothways.config.config import Config
from bothways.config.dataset import has_opaque_labels
from bothways.errors import InputError, format_list


def require_meaningful_labels(config: Config) -> None:
    """Raise InputError if labels that were inferred from the rows cannot be used in a prompt, or as a scale."""
    config.validate_inferred_labels()
    if has_opaque_labels(config):
        raise InputError(
            f"The labels are the indices 0 to {len(config.labels) - 1}, which mean nothing to a language model. "
            "Give `words` that say what they mean, or list the digits as `labels` to have them read as text."
        )


def describe_label_problems(true_labels: Sequence[str], config: Config, source: str) -> Iterator[str]:
    """`true_labels` has one entry for each label of each row, and `source` names their origin."""
    counts = Counter(true_labels)
    if len(true_labels) >= 20 and len(counts) > 0.9 * len(true_labels) and not config.words:
        yield f"Nearly every row of {source} has a different label. Is that the right column?"
    elif singletons := [label for label, count in counts.items() if count == 1]:
        yield f"Only one row has the label {format_list(singletons)}. If that is a typo, it counts as a class."
    has_wording = config.words or config.verbalizers or config.descriptions
    if not has_wording and all(label.lstrip("-").replace(".", "").isdigit() for label in config.labels):
        yield "The labels are numbers, which tell a model little. Name them with `words`."
