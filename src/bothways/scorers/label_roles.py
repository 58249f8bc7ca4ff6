"""Finds the labels that are defined by the other labels. No hypothesis or embedding of their own names fits them."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from bothways.config.config import Config

_CATCH_ALL = re.compile(
    r"(all )?others?|none( of (these|them|the above))?|neither|misc(ellaneous)?|(something|anything|everything) else"
    r"|unknown|unclear|uncategori[sz]ed|unclassified|n a|not applicable|out of scope"
    r"|(unrelated|irrelevant|off topic|not related|not relevant)( or (unrelated|irrelevant|off topic))?"
    r"|sonstiges|andere|autres?|otros?|otras?|outros?|altro|overig|другое|其他|その他"
)
_NEGATION = re.compile(r"(?:not|non|no) (?:an? )?(?P<affirmed>.+)|non(?P<joined>\w+)")
_INTENSIFIERS = frozenset(["very", "extremely", "strongly", "highly", "completely", "totally"])
_ANSWER_PAIRS = (("yes", "no"), ("true", "false"))


class LabelRole(Enum):
    PLAIN = auto()
    NEUTRAL = auto()  # a hypothesis can state it, but it has no topic
    AFFIRMATIVE = auto()  # "yes" to `question`
    COMPLEMENT = auto()  # it fits if no other label does: a catch-all, "no", or the negation of another label


def detect_label_roles(config: Config) -> list[LabelRole]:
    """Return each label's role. At least one is not COMPLEMENT. A label with several phrases is judged by the first."""
    names = _fold_names(config)
    known = set(names)
    answers = {
        name: role
        for pair in _ANSWER_PAIRS
        if config.question and known >= set(pair)
        for name, role in zip(pair, (LabelRole.AFFIRMATIVE, LabelRole.COMPLEMENT), strict=True)
    }

    def detect_role(label: str, name: str) -> LabelRole:
        negation = _NEGATION.fullmatch(name)
        is_negation = negation is not None and (negation["affirmed"] or negation["joined"]) in known
        is_remainder = name.startswith("other ") and label not in config.descriptions
        if is_negation or is_remainder or _CATCH_ALL.fullmatch(name):
            return LabelRole.COMPLEMENT
        return answers.get(name, LabelRole.NEUTRAL if name == "neutral" else LabelRole.PLAIN)

    roles = list(map(detect_role, config.labels, names))
    return [LabelRole.PLAIN] * len(roles) if set(roles) == {LabelRole.COMPLEMENT} else roles


def find_refinements(config: Config, roles: Sequence[LabelRole]) -> dict[int, list[int]]:
    """Map each label to those whose names contain all of its words and more, as "credit card" contains "card"."""
    names = enumerate(_fold_names(config))
    words = {index: set(name.split()) for index, name in names if name and roles[index] is LabelRole.PLAIN}
    by_word: dict[str, set[int]] = {}
    for index, label_words in words.items():
        for word in label_words:
            by_word.setdefault(word, set()).add(index)
    refinements = {
        index: sorted(
            other for other in set.intersection(*(by_word[word] for word in own)) if words[other] - own - _INTENSIFIERS
        )
        for index, own in words.items()
    }
    return {index: others for index, others in refinements.items() if others}


def spell_out_degrees(config: Config) -> dict[str, str]:
    """Reword each pair such as "good" and "very good", since a very good thing is also good. The keys are labels."""
    labels = dict(zip(_fold_names(config), config.labels, strict=True))
    reworded = {}
    for name, label in labels.items():
        intensifier, _, base = name.partition(" ")
        if intensifier in _INTENSIFIERS and base in labels:
            reworded[labels[base]] = f"somewhat {base}"
            if intensifier == "very" and f"extremely {base}" not in labels:
                reworded[label] = f"extremely {base}"
    return reworded


def _fold_names(config: Config) -> list[str]:
    return [" ".join(re.findall(r"[^\W_]+", config.get_phrases(label)[0].casefold())) for label in config.labels]
