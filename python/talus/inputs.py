"""The forms that a prompt may take."""

from typing import TypedDict


class TextPrompt(TypedDict):
    prompt: str


class TokensPrompt(TypedDict):
    prompt_token_ids: list[int]


PromptType = str | TextPrompt | TokensPrompt | list[int]
