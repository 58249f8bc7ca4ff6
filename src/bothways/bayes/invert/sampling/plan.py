"""The number of particles at each step of a run, and what the run can cost."""

from itertools import pairwise
from typing import NamedTuple

from bothways.bayes.invert.sampling.evaluator import MAX_PREAMBLE_LENGTH
from bothways.bayes.invert.sampling.observations import Stage
from bothways.bayes.invert.support import Support, plan_stage_ends
from bothways.models.protocols import TokenIds
from bothways.models.trie import ROW_MULTIPLE

MIN_POPULATION = 4
# The last token before fixed ones matters most, and costs one evaluation, so that step has all the particles.
# The divisors are by the distance from it: backwards in blanks, and forwards in stages.
_BLANK_DIVISORS = (1, 3, 5, 8, 12, 14)
_STAGE_DIVISORS = (1, 3, 6, 10, 14, 28, 56)


class BlankPlan(NamedTuple):
    parent_count: int  # at each position
    child_count: int
    stage_counts: list[int]  # before each stage; it has one entry even if there is no stage


def plan_stages(support: Support, suffix: TokenIds) -> list[list[Stage]]:
    """Return the stages of the fixed tokens after each blank. Those of the last one include the suffix."""
    *inner_ids, last_ids = (blank.following_ids for blank in support.blanks)
    # After its first token, chat markup is almost certain, so it joins the stage that follows.
    markup_length = len(support.frame.closing_ids[1:])
    total, markup_start = len(last_ids + suffix), len(last_ids) - markup_length
    ends = [end + markup_length * (end > markup_start) for end in plan_stage_ends(total - markup_length, 2)]
    ends += [total] * (total > max(ends, default=0))
    ends_by_blank = [*(plan_stage_ends(len(ids), 2) for ids in inner_ids), ends]
    return [
        [Stage(ids[:start], ids[start:end]) for start, end in pairwise([0, *blank_ends])]
        for ids, blank_ends in zip([*inner_ids, last_ids + suffix], ends_by_blank, strict=True)
    ]


def plan_populations(support: Support, stages: list[list[Stage]], particle_count: int) -> list[BlankPlan]:
    def get_count(divisors: tuple[int, ...], index: int, scale: float) -> int:
        count = scale / divisors[min(index, len(divisors) - 1)]
        multiple = ROW_MULTIPLE // 2 if count >= ROW_MULTIPLE else 1  # a parent has two rows, and padding is wasted
        return max(multiple * round(count / multiple), MIN_POPULATION)

    plans, distance = [], -1
    for blank, blank_stages in reversed(list(zip(support.blanks, stages, strict=True))):
        distance = 0 if blank_stages else distance + 1
        scale = particle_count * min(1, 2 / len(blank.masks))  # the lengths of a blank share its particles
        parent_count, child_count = (get_count(_BLANK_DIVISORS, distance + step, scale) for step in (1, 0))
        stage_counts = [get_count(_STAGE_DIVISORS, index, particle_count) for index in range(len(blank_stages))]
        plans.append(
            BlankPlan(parent_count, child_count, stage_counts or [get_count(_BLANK_DIVISORS, distance, particle_count)])
        )
    return plans[::-1]


def compute_max_run_cost(support: Support, suffix: TokenIds, particle_count: int, *, has_decoder: bool) -> int:
    """Return the evaluations of a run whose particles share no token, if the decoder evicts none of them."""
    stages, cost = plan_stages(support, suffix), 0
    plans = plan_populations(support, stages, particle_count)
    for blank, start, blank_stages, plan in zip(support.blanks, support.blank_positions, stages, plans, strict=True):
        end = start + len(blank.masks)
        for length in range(max(start, 1), end):
            cost += plan.parent_count * (2 if suffix else 1) * (1 if has_decoder else length)
            cost += 0 if has_decoder or not suffix else MAX_PREAMBLE_LENGTH + len(support.context)
        for (preceding_ids, ids), count in zip(blank_stages, plan.stage_counts, strict=False):
            cost += count * (len(ids) if has_decoder else end + len(preceding_ids + ids))
    return max(cost, 1)
