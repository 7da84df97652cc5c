"""The bodies of POST /classify, in the shape that vLLM gives them."""

import math
import time
import uuid
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, field_validator, model_validator

from rollcage.api.base import Json
from rollcage.errors import RollcageError

MAX_TEXTS = 64


class InputRefused(RollcageError):
    """The model cannot score this input whole. It is never truncated unasked."""


class Unsupported(RollcageError):
    """The pool cannot do what was asked, whatever the submission holds."""


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    # A template may read more, such as tool_calls.
    model_config = ConfigDict(extra="allow")

    role: str
    content: str | list[_TextPart] | None = None

    def for_template(self) -> Json:
        content = self.content or ""
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        return {**self.model_dump(), "content": text}


class Request(BaseModel):
    """Fields that cannot change a score, such as `model` and `priority`, are ignored."""

    input: str | list[str] | list[StrictInt] | list[list[StrictInt]] | None = None
    messages: Annotated[list[Message], Field(min_length=1)] | None = None
    use_activation: bool | None = None
    add_special_tokens: bool | None = None
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] | None = None
    truncation_side: Literal["left", "right"] | None = None
    padding: Literal["max_length", "do_not_pad"] | None = None
    add_generation_prompt: bool = False
    continue_final_message: bool = False
    chat_template: str | None = None
    chat_template_kwargs: Json | None = None
    request_id: str = Field(default_factory=lambda: uuid.uuid4().hex)

    @field_validator("truncate_prompt_tokens")
    @classmethod
    def _keeps_something(cls, limit: int | None) -> int | None:
        if limit == 0:
            raise ValueError("would leave nothing to score")
        return limit

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if (self.input is None) == (self.messages is None):
            raise ValueError("give either input or messages")
        if self.messages is None and not 0 < len(self.prompts()) <= MAX_TEXTS:
            raise ValueError(f"input: takes 1 to {MAX_TEXTS} texts")
        return self

    def prompts(self) -> list[str | list[int]]:
        """`input`, as a list of texts or of token ids."""
        if isinstance(self.input, str):
            return [self.input]
        if ids := [item for item in self.input or [] if isinstance(item, int)]:
            return [ids]
        return [item for item in self.input or [] if not isinstance(item, int)]


def answer(
    asked: Request, model: str, labels: Mapping[int, str], rows: Sequence[list[float]], tokens: int
) -> Json:
    data = []
    for index, logits in enumerate(rows):
        is_sound = all(map(math.isfinite, logits))
        probs: Sequence[float | None] = [x if math.isfinite(x) else None for x in logits]
        if asked.use_activation is not False:
            # An activation would turn an infinity into a plausible 0 or 1.
            probs = _activate(logits) if is_sound else [None] * len(logits)
        label = labels.get(logits.index(max(logits))) if is_sound else None
        data.append({"index": index, "label": label, "probs": probs, "num_classes": len(probs)})
    return {
        "id": f"classify-{asked.request_id}",
        "object": "list",
        "created": int(time.time()),
        "model": model,
        "data": data,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0},
    }


def error(status: int, message: str) -> Json:
    kind = HTTPStatus(status).phrase.replace(" ", "").removesuffix("Error") + "Error"
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def _activate(logits: list[float]) -> list[float]:
    # The sigmoid of a lone logit is its softmax against 0.
    rivals = logits if len(logits) > 1 else [*logits, 0]
    top = max(rivals)
    total = sum(math.exp(x - top) for x in rivals)
    return [math.exp(x - top) / total for x in logits]
