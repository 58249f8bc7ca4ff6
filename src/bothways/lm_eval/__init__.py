"""A back end for lm-evaluation-harness. Importing this package registers it there, as "bothways"."""

from bothways.extras import require_extra

require_extra("lm-eval", "Running lm-evaluation-harness")

from bothways.lm_eval.backend import BothwaysLM  # noqa: E402

__all__ = ["BothwaysLM"]
