"""Extracts the frames of a chat template: the markup that it writes before, between and after messages."""

import re
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

from bothways.errors import InputError

_PLACEHOLDER = "BOTHWAYSMESSAGE"
# A template that writes the current date would give different scores on different days.
_FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"
# The conventions are </name>, [/name], <|end_name|> and <name|>.
_FINAL_CLOSING_TAG = re.compile(r"(</[^<>]+>|\[/[^\[\]]+\]|<\|(end|/)[^<>]*>|<[^|<>]+\|>)\s*$", re.IGNORECASE)
_REMEDY = "Set `chat=False` to prompt without it."


def extract_frames(tokenizer: Any, exchange_count: int) -> tuple[list[str], str]:
    """Return the frame before each message of `exchange_count` user-assistant exchanges, and the frame after all."""
    message_count = 2 * exchange_count
    frames = _render_frames(tokenizer, message_count - 1)
    *_, completed_frame, final_frame = _render_frames(tokenizer, message_count)
    history_frame = completed_frame
    with suppress(InputError):  # some templates allow only one exchange
        history_frame = _render_frames(tokenizer, 3)[1]
    frames[-1] = _choose_reply_frame(frames[-1], completed_frame, history_frame)
    return frames, final_frame


def _choose_reply_frame(generation_frame: str, completed_frame: str, history_frame: str) -> str:
    """Return the frame after which the model gives its answer, and not its reasoning.

    The arguments are what precedes a reply that is yet to be generated, a completed last reply, and an earlier reply.
    Templates strip the reasoning from earlier replies, so `history_frame` leads directly to an answer. Whatever
    another frame adds may open a reasoning block, in any spelling, unless it ends with a closing tag.
    """
    # A completed reply shows what follows the generation prompt before an answer, such as a space or a channel name.
    if completed_frame.startswith(generation_frame):
        generation_frame = completed_frame
    for frame in (generation_frame, completed_frame):
        if frame.rstrip().endswith(history_frame.rstrip()) or _FINAL_CLOSING_TAG.search(frame):
            return frame
    return history_frame


def _render_frames(tokenizer: Any, message_count: int) -> list[str]:
    """Return `message_count` + 1 frames. After a user message, the last one is the generation prompt."""
    from jinja2 import TemplateError

    roles = islice(cycle(("user", "assistant")), message_count)
    try:
        rendered = tokenizer.apply_chat_template(
            [{"role": role, "content": _PLACEHOLDER} for role in roles],
            chat_template=_FIXED_DATE + tokenizer.get_chat_template(),
            tokenize=False,
            add_generation_prompt=message_count % 2 == 1,
            enable_thinking=False,
        )
    except TemplateError as error:
        raise InputError(f"The model's chat template failed: {error}. {_REMEDY}") from error
    frames = str(rendered).split(_PLACEHOLDER)
    if len(frames) != message_count + 1:
        raise InputError(f"The model's chat template drops or repeats messages. {_REMEDY}")
    return frames
