"""The scorers that a checkpoint can name."""

from typing import Annotated

from pydantic import Field

from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.keywords import KeywordSpec
from bothways.scorers.lexical import LexicalSpec
from bothways.scorers.likelihood import LikelihoodSpec

type AnyScorerSpec = Annotated[
    LikelihoodSpec | EntailmentSpec | EmbeddingSpec | KeywordSpec | LexicalSpec, Field(discriminator="kind")
]
