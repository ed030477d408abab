"""Writes each fuzzer's first inputs, from the tests' own data, under the folder given."""

import json
import sys
from pathlib import Path

import test_chat_template
import test_tokenizer
from conftest import CHECKPOINTS


def smallest_tensors(path):
    """A valid file with the smallest tensor of each type. Whole checkpoints would spend mutations on weights."""
    contents = path.read_bytes()
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    header.pop("__metadata__", None)
    sizes = {name: entry["data_offsets"][1] - entry["data_offsets"][0] for name, entry in header.items()}
    by_type = {header[name]["dtype"]: name for name in sorted(sizes, key=sizes.get, reverse=True)}
    kept, end = {}, 0
    for name in by_type.values():
        kept[name] = header[name] | {"data_offsets": [end, end + sizes[name]]}
        end += sizes[name]
    text = json.dumps(kept).encode()
    return len(text).to_bytes(8, "little") + text + bytes(end)


def templates():
    yield from ("{{ " + line + " }}" for line in test_chat_template.EXPRESSIONS)
    yield from test_chat_template.STATEMENTS
    yield json.loads((CHECKPOINTS / "llama/tokenizer_config.json").read_text())["chat_template"]


def tokenizer_inputs():
    yield from test_tokenizer.mixed_texts(100, seed=0)
    yield json.dumps(json.loads((CHECKPOINTS / "llama/tokenizer.json").read_text()), ensure_ascii=False)


def replies():
    """For each format, every marker in the order of a call; parser_fuzz.cpp spells bytes from 0x80 as markers."""
    for tool_format in range(16):
        yield bytes([tool_format, 1, 2]) + b'\x80a\x81\x86\x88f\x89\x8as\x8b\x8c1\x8e\x8f\x88\x82\x83"n": 1}}\x8f\x87'


SEEDS = {
    "parser_fuzz": replies(),
    "safetensors_fuzz": map(smallest_tensors, sorted(CHECKPOINTS.glob("*/*.safetensors"))),
    "template_fuzz": map(str.encode, templates()),
    "tokenizer_fuzz": map(str.encode, tokenizer_inputs()),
}

if __name__ == "__main__":
    for fuzzer, seeds in SEEDS.items():
        folder = Path(sys.argv[1]) / fuzzer
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed-{number}").write_bytes(seed)
