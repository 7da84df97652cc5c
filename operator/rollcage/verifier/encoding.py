"""Turns a request into the model's tokens, or refuses it."""

import inspect
from dataclasses import dataclass
from typing import Any

from rollcage.verifier.protocol import InputRefused, Message, Request, Unsupported


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    types: list[int] | None = None

    def __len__(self) -> int:
        return len(self.ids)


class Encoder:
    """For one thread at a time: a tokenizer holds its truncation settings as state."""

    def __init__(self, model: str, tokenizer: Any, max_tokens: int, vocabulary: int) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._max_tokens, self._vocabulary = max_tokens, vocabulary
        self._usual_side: str = tokenizer.truncation_side
        # These would steer apply_chat_template itself, instead of reaching the template.
        options = inspect.signature(tokenizer.apply_chat_template).parameters
        self._reserved = {*options, "messages"} - {"tools", "documents"}

    def encode(self, asked: Request) -> list[Tokens]:
        if asked.padding == "max_length":
            raise Unsupported("padding: max_length is not supported")
        prompts = [self._render(asked.messages, asked)] if asked.messages else asked.prompts()
        return [self._checked(self._tokenize(prompt, asked)) for prompt in prompts]

    def _render(self, messages: list[Message], asked: Request) -> str:
        from jinja2 import TemplateError

        variables = asked.chat_template_kwargs or {}
        if asked.chat_template is not None:
            raise Unsupported("chat_template: only the model's own template is run")
        if reserved := sorted(self._reserved & variables.keys()):
            raise Unsupported(f"chat_template_kwargs: cannot set {', '.join(reserved)}")
        if not self._tokenizer.chat_template:
            raise Unsupported(f"{self._model} has no chat template: send input, not messages")
        try:
            text: str = self._tokenizer.apply_chat_template(
                [message.for_template() for message in messages],
                tokenize=False,
                add_generation_prompt=asked.add_generation_prompt,
                continue_final_message=asked.continue_final_message,
                **variables,
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise InputRefused(f"the chat template refuses these messages: {error}") from error
        return text

    def _tokenize(self, prompt: str | list[int], asked: Request) -> Tokens:
        limit = asked.truncate_prompt_tokens
        if limit is not None:
            limit = self._max_tokens if limit == -1 else min(limit, self._max_tokens)
        side = asked.truncation_side or self._usual_side
        if not isinstance(prompt, str):
            return Tokens(prompt[-limit:] if limit and side == "left" else prompt[:limit])
        # A chat template has written the special tokens already.
        special = asked.add_special_tokens
        self._tokenizer.truncation_side = side
        encoded = self._tokenizer(
            prompt,
            add_special_tokens=asked.messages is None if special is None else special,
            truncation=limit is not None,
            max_length=limit,
            verbose=False,
        )
        return Tokens(encoded["input_ids"], encoded.get("token_type_ids"))

    def _checked(self, tokens: Tokens) -> Tokens:
        if not 0 < len(tokens) <= self._max_tokens:
            raise InputRefused(
                f"{len(tokens)} tokens, and {self._model} takes 1 to {self._max_tokens}"
            )
        # On CUDA, one id out of range would break the process for every later caller.
        if min(tokens.ids) < 0 or max(tokens.ids) >= self._vocabulary:
            raise InputRefused(f"{self._model} takes token ids from 0 to {self._vocabulary - 1}")
        return tokens
