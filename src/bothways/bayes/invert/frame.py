"""The tokens that surround a Prefix: a start token, an encoder's closing token, or the markup of a chat template."""

from dataclasses import dataclass
from typing import Self

from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import TokenIds


@dataclass(frozen=True)
class Frame:
    """The model reads `start_ids`, the text of the Prefix, `closing_ids`, and then the Suffix.

    `closing_ids` count towards the prior, so in a chat it includes the probability that the message ends there.
    """

    lm: LanguageModel
    start_ids: TokenIds
    closing_ids: TokenIds
    is_chat: bool = False
    prefix_spaces: str = ""  # the spaces that end the markup before the text; they belong to its first token
    suffix_spaces: str = ""

    @classmethod
    def from_model(cls, lm: LanguageModel, *, chat: bool = False) -> Self:
        encoder = lm.encoder
        if not chat:
            return cls(lm, encoder.start_ids, encoder.closing_ids)
        if not (lm.causal and encoder.has_chat_template):
            raise InputError(
                f"`chat=True` needs a chat template, and {lm.name} has none. "
                "Choose a chat model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        (before_message, before_reply), _ = encoder.get_chat_frames(1)
        start = encoder.encode_segments([before_message], is_initial=True)
        closing = encoder.encode_segments([before_reply], is_initial=False)
        return cls(
            lm, start.ids or encoder.start_ids, closing.ids, True, start.trailing_spaces, closing.trailing_spaces
        )

    def encode_prefix(self, text: str) -> TokenIds:
        """Return the ids of `text` alone, without `start_ids` and `closing_ids`."""
        if self.is_chat:
            return self.lm.encoder.encode_continuation(text and self.prefix_spaces + text)
        return self.lm.encoder.encode_initial(text if self.lm.causal else text.strip())

    def decode_prefix(self, ids: TokenIds) -> str:
        if not self.is_chat:
            return self.lm.encoder.decode(ids)
        anchor = self.start_ids[-1:]  # SentencePiece would drop the space of a first token
        text = self.lm.encoder.decode(anchor + ids).removeprefix(self.lm.encoder.decode(anchor))
        return text.removeprefix(self.prefix_spaces)

    def encode_suffix(self, text: str) -> TokenIds:
        encoder = self.lm.encoder
        if self.lm.causal:
            return encoder.encode_continuation(self.suffix_spaces + text)
        ids = encoder.encode_initial(text.strip())
        return ids and encoder.start_ids + ids

    def strip_closing_ids(self, ids: TokenIds) -> TokenIds:
        return ids[: len(ids) - len(self.closing_ids)]
