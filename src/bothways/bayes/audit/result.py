"""`Audit`: the result of `bothways.audit`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bothways.bayes.audit.derivation import Evidence, Verdict, compute_interactions
from bothways.bayes.audit.statistics import GAP_TOLERANCE, UNDEFINED, Estimate, compute_margins
from bothways.bayes.audit.status import AuditStatus
from bothways.models.protocols import FloatArray, IntArray
from bothways.significance import SIGNIFICANCE_LEVEL
from bothways.viewable import Viewable

FORMAT_VERSION = 1
_DERIVATION_STATISTICS = (
    "interaction",
    "channel_differs_from_true_posterior",
    "changed_by_interaction",
    "evidence_gap",
)
_ORDER_STATISTICS = ("mean_gap", "median_abs_gap", "label_dependent_gap", "correlation", "slope")
_MIN_ROWS = 30  # below this, a bootstrap interval is too narrow to support a claim
_STRONG_CORRELATION = 0.9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Viewable):
    """Whether the channel score is the true posterior, and how much the order of a text x and a verbalizer v matters.

        direct_scores  = ln P(Suffix = v | Prefix = x)
        channel_scores = ln P(Suffix = x | Prefix = v)
        text_first     = ln P(Prefix = x) + direct_scores
        label_first    = ln P(Prefix = v) + channel_scores

    All are in nats, and NaN in an excluded row. The first two have a column per verbalizer. The last two have one per
    label, and are NaN for an encoder-decoder. See docs/bayes.md.
    """

    model: str
    labels: tuple[str, ...]
    verbalizers: tuple[str, ...]
    example_strings: tuple[str, str]  # text first, label first
    texts: list[str]
    statuses: list[AuditStatus]
    direct_scores: FloatArray
    channel_scores: FloatArray
    # By method: direct, channel, true_posterior (of the text), and for a causal model posterior (of the label).
    decisions: dict[str, list[str | None]]
    differs_from_direct: dict[str, Estimate]  # the proportion of rows, for each other method

    evidence: Evidence
    derivation: Verdict = "untested"
    interaction: Estimate = UNDEFINED  # the median size of `interactions`
    channel_differs_from_true_posterior: Estimate = UNDEFINED  # the proportion of rows
    changed_by_interaction: Estimate = UNDEFINED  # the proportion of channel's decisions
    evidence_gap: Estimate = UNDEFINED

    text_first: FloatArray
    label_first: FloatArray
    mean_gap: Estimate = UNDEFINED
    median_abs_gap: Estimate = UNDEFINED
    label_dependent_gap: Estimate = UNDEFINED  # the median absolute difference of the two orders' margins
    correlation: Estimate = UNDEFINED  # of the two margins
    slope: Estimate = UNDEFINED  # of the label-first margin on the text-first margin

    labelled_row_count: int = 0
    accuracy: dict[str, Estimate] = field(default_factory=dict)  # by method, as are the next two
    auc: dict[str, Estimate] = field(default_factory=dict)
    skewed_accuracy: dict[str, dict[str, Estimate]] = field(default_factory=dict)  # and then by the dominant label
    channel_gain: Estimate | None = None  # channel's accuracy minus direct's, on the same rows
    channel_gain_p_value: float | None = None  # of McNemar's exact test
    accuracy_note: str = ""  # why there is no accuracy, or which rows it excludes

    page_module = "audit"

    @property
    def interactions(self) -> FloatArray:
        """channel_scores - direct_scores, centred over the rows, as margins. The derivation needs it to be 0."""
        interactions = self.channel_scores - self.direct_scores
        interactions[self.scored_rows] = compute_interactions(interactions[self.scored_rows])
        return interactions * np.nan if self.derivation == "untested" else interactions

    @property
    def gap(self) -> FloatArray:
        """text_first - label_first. It is 0 if order does not matter, which is more than the derivation needs."""
        return self.text_first - self.label_first

    @property
    def has_prior(self) -> bool:
        """False for an encoder-decoder, which has no order gap."""
        return "posterior" in self.decisions

    @property
    def scored_rows(self) -> IntArray:
        """The indices of the rows that were not excluded."""
        return np.flatnonzero(np.isfinite(self.direct_scores[:, 0]))

    @property
    def row_count(self) -> int:
        """The number of scored rows."""
        return len(self.scored_rows)

    @property
    def conclusion(self) -> str:
        """A summary in prose. Its claims about other texts are based on the confidence intervals."""
        return _format_conclusion(self)

    def largest_interactions(self, count: int = 5) -> list[dict[str, Any]]:
        """Return up to `count` rows by descending size of the interaction. Their key "row" counts from 1."""
        return self._list_largest("interaction", count)

    def most_different(self, count: int = 5) -> list[dict[str, Any]]:
        """Like `largest_interactions`, by the label-dependent gap."""
        return self._list_largest("label_dependent_gap", count)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `bothways audit` prints, with NaN where that has null."""
        evidence, sizes = self.evidence, self._compute_row_sizes()
        return {
            "version": FORMAT_VERSION,
            "model": self.model,
            "labels": list(self.labels),
            "verbalizers": list(self.verbalizers),
            "strings": dict(zip(("text_first", "label_first"), self.example_strings, strict=True)),
            "rows": self.row_count,
            "derivation": self.derivation,
            **self._serialize_fields(*_DERIVATION_STATISTICS),
            "evidence": {
                "source": evidence.source,
                "prefixes": evidence.text_count,
                "log_evidence": self._key_by_label(evidence.log_values),
                "effective_sample_size": self._key_by_label(evidence.effective_sample_sizes),
            },
            **self._serialize_fields(*_ORDER_STATISTICS, "differs_from_direct"),
            "labelled_rows": self.labelled_row_count,
            **self._serialize_fields("accuracy", "auc", "skewed_accuracy", "channel_gain", "channel_gain_p_value"),
            "accuracy_note": self.accuracy_note,
            "conclusion": self.conclusion,
            "largest_interactions": self.largest_interactions(),
            "most_different": self.most_different(),
            "by_row": [self._serialize_row(index, sizes) for index in range(len(self.texts))],
        }

    def __repr__(self) -> str:
        return f"<Audit of {self.model} on {_format_row_count(self.row_count)}. {self.conclusion}>"

    def _get_columns(self) -> dict[str, Any]:
        scores = {"text_first": self.text_first, "label_first": self.label_first, "gap": self.gap}
        return {
            "text": self.texts,
            **self.decisions,
            **self._compute_row_sizes(),
            **{f"{name}_{label}": scores[name][:, index] for name in scores for index, label in enumerate(self.labels)},
            "note": [status.format_note() for status in self.statuses],
        }

    def _compute_row_sizes(self) -> dict[str, FloatArray]:
        margins = {"interaction": self.interactions, "label_dependent_gap": compute_margins(self.gap)}
        return {name: np.abs(values).max(axis=1) for name, values in margins.items()}

    def _list_largest(self, name: str, count: int) -> list[dict[str, Any]]:
        sizes = self._compute_row_sizes()
        indices = np.argsort(-sizes[name], kind="stable")[:count].tolist()
        return [self._serialize_row(index, sizes) for index in indices if sizes[name][index] > GAP_TOLERANCE]

    def _key_by_label(self, values: FloatArray) -> dict[str, float]:
        return dict(zip(self.labels, values.tolist(), strict=True))

    def _serialize_fields(self, *names: str) -> dict[str, Any]:
        return {name: _serialize_estimates(getattr(self, name)) for name in names}

    def _serialize_row(self, index: int, sizes: dict[str, FloatArray]) -> dict[str, Any]:
        return {
            "row": index + 1,
            "text": self.texts[index],
            "direct_scores": self.direct_scores[index].tolist(),
            "channel_scores": self.channel_scores[index].tolist(),
            "text_first": self._key_by_label(self.text_first[index]),
            "label_first": self._key_by_label(self.label_first[index]),
            **{name: float(values[index]) for name, values in sizes.items()},
            **{method: labels[index] for method, labels in self.decisions.items()},
            "note": self.statuses[index].format_note(),
        }


def _serialize_estimates(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _serialize_estimates(item) for key, item in value.items()}
    return value._asdict() if isinstance(value, Estimate) else value


def _format_conclusion(audit: Audit) -> str:
    sentences = [_describe_derivation(audit), _describe_true_posterior(audit)]
    if audit.has_prior:
        sentences.append(_describe_gap(audit))
    if audit.has_prior and _depends_on_label(audit):
        sentences += [_describe_decisions(audit), _describe_margins(audit)]
    sentences.append(_describe_accuracy(audit))
    if audit.row_count < _MIN_ROWS:
        sentences.append(
            f"With only {_format_row_count(audit.row_count)}, this says little about other texts: audit 100 or more."
        )
    return " ".join(filter(None, sentences))


def _format_row_count(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _depends_on_label(audit: Audit) -> bool:
    return bool(np.nanmax(np.abs(compute_margins(audit.gap))) > GAP_TOLERANCE)


def _format_size(median: float, values: FloatArray) -> str:
    if median > GAP_TOLERANCE:
        return f"typically by {median:.2f} nats"
    return f"on some rows, by up to {np.nanmax(np.abs(values)):.2f} nats"


def _format_share(audit: Audit, share: float) -> str:
    return f"{round(share * audit.row_count):,} of {_format_row_count(audit.row_count)} ({share:.1%})"


def _describe_derivation(audit: Audit) -> str:
    match audit.derivation:
        case "fails":
            return (
                "The derivation fails on these texts, whatever the priors: the interaction differs from zero "
                f"{_format_size(audit.interaction.value, audit.interactions)}."
            )
        case "holds":
            return (
                "The derivation holds on these texts, to rounding: there is no interaction, and channel is the true "
                "posterior under equal weights or the model's prior."
            )
        case "holds up to bias":
            return (
                "The derivation holds on these texts up to one bias per label: there is no interaction. That bias must "
                f"also cancel the log evidence, and it misses this estimate by {audit.evidence_gap.value:.2f} nats."
            )
    return "It takes two different texts to test the derivation."


def _describe_true_posterior(audit: Audit) -> str:
    if np.isnan(share := audit.channel_differs_from_true_posterior.value):
        return ""
    source = "equal weights on these texts" if audit.evidence.source == "texts" else "the model's own prefixes"
    return (
        f"With {source} as the prior, channel and the true posterior decide differently on "
        f"{_format_share(audit, share)}."
    )


def _describe_gap(audit: Audit) -> str:
    if np.nanmax(np.abs(audit.gap)) <= GAP_TOLERANCE:
        return "On these texts the two orders are one joint distribution, to rounding."
    size = _format_size(audit.median_abs_gap.value, audit.gap)
    opening = f"The two orders are not one joint distribution, which the derivation does not need: they differ {size}"
    if _depends_on_label(audit):
        return f"{opening}."
    return f"{opening}. But the gap is the same for every label, so it changes no decision."


def _describe_decisions(audit: Audit) -> str:
    change_rate, _, high = audit.differs_from_direct["posterior"]
    if change_rate:
        return f"Order alone changes the decision on {_format_share(audit, change_rate)}."
    bound = "" if np.isnan(high) else f", though it may on up to {high:.1%} of such texts"
    return f"Order alone changes no decision here{bound}."


def _describe_margins(audit: Audit) -> str:
    _, low, high = audit.correlation
    if audit.row_count < _MIN_ROWS or np.isnan(low):
        return ""
    if low > _STRONG_CORRELATION:
        return "From text to text, the two orders' margins move closely together."
    if low > 0:
        extent = ", but only in part" if high < _STRONG_CORRELATION else ""
        return f"From text to text, the two orders' margins move together{extent}."
    if high < 0:
        return "From text to text, the two orders' margins move against each other."
    return "These rows show no clear relation between the two orders' margins."


def _describe_accuracy(audit: Audit) -> str:
    if audit.channel_gain is None:
        return "Which method is more accurate cannot be told without labelled rows."
    (gain, low, high), p_value = audit.channel_gain, audit.channel_gain_p_value
    if audit.labelled_row_count < _MIN_ROWS:
        return f"It takes {_MIN_ROWS} labelled rows to tell whether direct or channel is more accurate."
    # With few discordant rows, the bootstrap interval is too narrow.
    if low <= 0 <= high or p_value is None or p_value >= SIGNIFICANCE_LEVEL:
        return "The labelled rows do not show that either of direct and channel is more accurate."
    better, worse = ("Channel", "direct") if gain > 0 else ("Direct", "channel")
    return f"{better} is more accurate than {worse} here, by {100 * abs(gain):.1f} points."
