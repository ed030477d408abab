#!/usr/bin/env python3
"""Writes transformers' float32 outputs for the published models that the tests serve, so that these need no torch."""

import argparse
import json
from pathlib import Path
from typing import Any

import reference
import torch
import transformers

NEW_TOKENS = 24
LEAST_GREEDY_LEAD = 0.02

STORY = (
    "The ferry left the harbour at 6:40, twenty minutes late, with eleven passengers and a crate of bees. Nobody had "
    "told the captain about the bees. She found out when the engineer, a quiet man called Tomasz, climbed to the "
    'bridge and said, "I don\'t want to alarm you, but the cargo is humming." By then the fog had closed behind them, '
    "and turning back would have taken longer than going on. The beekeeper apologised to everyone in turn. He "
    "explained that the island had lost its last colony in the winter of 2019, that the apple trees had given almost "
    "nothing since, and that forty thousand insects weigh about as much as a cat. The captain listened, looked at the "
    "chart, and asked"
)
CODE = 'def mean(values):\n    """The average of a list."""\n    if not values:\n        raise ValueError("empty")\n'
TEXTS = ["The tallest mountain in Europe is", "A café in Zürich charges €4.50 for 抹茶 😀, which", CODE, STORY]
QUESTIONS = ["Explain why the sea is salty.", "Give me three tips for growing tomatoes on a balcony."]
MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def prompt_texts(tokenizer: Any) -> list[str]:
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS] if tokenizer.chat_template else []
    return TEXTS + [tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False) for chat in chats]


def case_of(model: Any, tokenizer: Any, text: str) -> dict[str, Any]:
    """A case as in expected.json, with its texts. The continuation ends before its first near-tie."""
    prompt = tokenizer.encode(text)
    for new_tokens in range(NEW_TOKENS, 0, -1):
        case, lead = reference.run_prompt(model, prompt, new_tokens)
        if lead >= LEAST_GREEDY_LEAD:
            greedy_text = tokenizer.decode(case["greedy"], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            return {"prompt_text": text, "greedy_text": greedy_text, **case}
    raise RuntimeError(f"the token after {text!r} is a near-tie")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets one file for each model; the tests read tests/data/published")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, hub_name in MODELS.items():
        tokenizer = transformers.AutoTokenizer.from_pretrained(hub_name)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            hub_name, dtype=torch.float32, attn_implementation="eager"
        ).eval()
        cases = [case_of(model, tokenizer, text) for text in prompt_texts(tokenizer)]
        path = args.folder / f"{name}.json"
        path.write_text(json.dumps({"model": hub_name, "cases": cases}) + "\n")
        print(path)


if __name__ == "__main__":
    main()
