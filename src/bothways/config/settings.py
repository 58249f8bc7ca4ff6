"""The allowed and default values of settings. This module imports nothing heavy, so that `--help` can use it."""

from typing import Literal

ENSEMBLE_NAME = "the default ensemble"
DEFAULT_MODEL = "google/flan-t5-large"  # for the settings that need one language model
DEFAULT_TUNED_MODEL = "openai-community/gpt2"
DEFAULT_COMPARED_ROWS = 400
DEFAULT_ROUND_ROWS, MAX_ROUND_ROWS = 50, 100_000  # in a file for labelling
DEFAULT_STEPS, DEFAULT_BATCH_SIZE, DEFAULT_SOFT_TOKENS = 100, 8, 20

# Typer cannot resolve aliases made by the `type` statement.
Direction = Literal["direct", "channel"]
Method = Literal["auto", "direct", "channel", "posterior"]
EvidenceSource = Literal["texts", "model"]
Correction = Literal["none", "content-free", "template", "random-words", "batch", "generated", "match-prior"]
SamplingStrategy = Literal["balanced", "random", "all"]
Overflow = Literal["auto", "pieces", "shorten", "cut-left"]
DemonstrationLayout = Literal["concat", "ensemble"]
ScoreUnit = Literal["row", "token", "word"]
Tuning = Literal["prompt", "head", "transformation"]

DIRECTIONS: tuple[Direction, ...] = ("direct", "channel")
