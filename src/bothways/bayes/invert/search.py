"""Sets and validates the budget, and chooses between enumeration and sampling."""

import math

from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.enumeration import enumerate_prefixes
from bothways.bayes.invert.query import Query
from bothways.bayes.invert.sampling.sampler import Sampler
from bothways.bayes.invert.summation import Summation
from bothways.bayes.invert.support import Support
from bothways.errors import InputError
from bothways.models.protocols import TokenIds
from bothways.progress import ProgressDisplay

DEFAULT_EVALUATIONS = 30_000
_MAX_ENUMERATED_PREFIXES = 1_000_000


def sum_support(query: Query, support: Support, suffix: TokenIds, progress: ProgressDisplay) -> Summation:
    is_enumerable = support.size <= _MAX_ENUMERATED_PREFIXES
    if query.method == "enumerate" and not is_enumerable:
        raise InputError(
            f"There are about 10^{math.log10(support.size):.0f} prefixes, and at most {_MAX_ENUMERATED_PREFIXES:,} "
            "can be enumerated. Leave out `method` to get an estimate, or ask for one token, or one blank."
        )
    lm = support.frame.lm
    enumeration_cost = support.size * len(support.blanks[-1].following_ids + suffix)
    model = BudgetedModel(lm, support.context, query.evaluations or math.inf, query.seconds or math.inf)
    sampler = Sampler(model, support, suffix, query.seed)
    if query.seconds is not None:  # a small batch measures the rate that converts seconds to evaluations
        model.score_requests([((token,), suffix[:1]) for token in range(min(256, lm.vocabulary_size))])
    elif query.evaluations is None:
        is_exact = query.method == "auto" and query.tolerance == 0 and is_enumerable
        if not (query.method == "enumerate" or is_exact):
            model.max_evaluations = max(DEFAULT_EVALUATIONS, 4 * sampler.min_budget)
    # Every stage of the suffix evaluates the prefix again, which at worst doubles the cost.
    fits_budget = is_enumerable and 2 * enumeration_cost <= model.remaining_evaluations
    enumerates = query.method == "enumerate" or (query.method == "auto" and fits_budget)
    _require_budget(2 * (support.length + len(suffix)) if enumerates else sampler.min_budget, query, model)
    total = int(min(model.remaining_evaluations, enumeration_cost if enumerates else math.inf))
    with progress(total, "Inverting", "evaluations") as advance:
        model.on_progress = advance
        if enumerates:
            return enumerate_prefixes(model, support, suffix, query.tolerance)
        return sampler.run_rounds(query.tolerance)


def _require_budget(min_evaluations: int, query: Query, model: BudgetedModel) -> None:
    if model.max_evaluations < min_evaluations:
        raise InputError(
            f"`evaluations={model.max_evaluations}` is too small for this prefix and suffix. "
            f"Give at least {min_evaluations:,}, or shorten them."
        )
    min_seconds = (model.evaluation_count + min_evaluations) / model.evaluations_per_second
    if query.seconds is not None and query.seconds < min_seconds:
        raise InputError(
            f"`seconds={query.seconds:g}` is too small for this prefix and suffix, on this machine. "
            f"Give at least {math.ceil(1.5 * min_seconds):,}, or shorten them."
        )
