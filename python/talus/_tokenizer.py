"""The calls that scripts make on a transformers tokenizer."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from talus import _native

Conversation = Sequence[Mapping[str, Any]]


class Tokenizer:
    def __init__(self, model: _native.LLM) -> None:
        self._model = model
        self.eos_token_id = model.eos_token()
        self.eos_token = None if self.eos_token_id is None else self.decode(self.eos_token_id)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        str.encode(text)  # names a lone surrogate, or a wrong type
        return self._model.encode(text, add_special_tokens)

    def decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False) -> str:
        return self._model.decode([token_ids] if isinstance(token_ids, int) else token_ids, skip_special_tokens)

    @overload
    def apply_chat_template(self, conversation: Conversation, *, tokenize: Literal[False], **options: Any) -> str: ...

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[True] = True, **options: Any
    ) -> list[int]: ...

    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: bool = True, **options: Any
    ) -> str | list[int]:
        """Takes `tools`, `chat_template`, `add_generation_prompt`, `continue_final_message` and template variables."""
        request = {"messages": conversation, "add_generation_prompt": options.pop("add_generation_prompt", False)}
        request |= {name: options.pop(name, None) for name in ("tools", "chat_template", "continue_final_message")}
        text = self._model.render_chat(json.dumps(request | {"chat_template_kwargs": options}))
        return self.encode(text, add_special_tokens=False) if tokenize else text
