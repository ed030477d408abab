"""Token ids and decoded text equal those of the `tokenizers` library."""

import base64
import functools
import json
import os
import random
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

BUILD = Path(os.environ.get("TALUS_BUILD", Path(__file__).parents[2] / "build"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

SAMPLE = (
    "the The THE quick brown fox don't I'LL we've it's x'\u017f camelCaseName snake_case 3.14159 1234567 2026-01-02 "
    'https://example.org/a?b=c def f(x): {"k":[1,2]} ... !? -- // Việt Vie\u0323\u0302t naïve Straße İstanbul '
    "привет Ελλάδα مرحبا ١٢٣ שלום नमस्ते क़ ภาษาไทย 你好世界 歪 ，。 こんにちは カタカナ 한국어 \u1112\u1161\u11ab "
    "½ ² Ⅷ ﬁ \u212b 😀 👩‍👩‍👧 🇯🇵 ❤️ ▁ ▁▁ Ġ <0x41> <s> </s> <unk> <|im_start|> <|im_end|> <|im <tool> <tool>call"
)
WORDS = SAMPLE.split()
SPACES = [" "] * 12 + [
    "",
    "",
    "",
    "  ",
    "    ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    " \n ",
    *"\x0b\x1c\x85\xa0\u180e\u2028\u3000",
]
BLOCKS = [
    (0x0, 0x7F),
    (0x20, 0x7E),
    (0x80, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x6FF),
    (0x900, 0xEFF),
    (0x1100, 0x11FF),
    (0x1E00, 0x2BFF),
    (0x3000, 0x30FF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0xE000, 0xFFFF),
    (0x1F300, 0x1FAFF),
]


def mixed_texts(count, seed):
    rng = random.Random(seed)

    def fragment():
        if rng.random() < 0.7:
            return rng.choice(WORDS) * rng.choice([1] * 9 + [3])
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 4)))

    return [
        "".join(rng.choice(SPACES) + fragment() for _ in range(rng.randint(0, 10)))[rng.randint(0, 1) :]
        + rng.choice(SPACES) * rng.randint(0, 1)
        for _ in range(count)
    ]


def ask_talus(folder, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    result = subprocess.run([BUILD / "tests/tokenizer_driver", folder], input=lines, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_same_ids(folder, reference, texts):
    for text, answer in zip(texts, ask_talus(folder, texts), strict=True):
        expected = [reference.encode(text, add_special_tokens=flag).ids for flag in (False, True)]
        assert answer == expected, ascii(text[:200])


def assert_same_text(folder, reference, sequences):
    for ids, answer in zip(sequences, ask_talus(folder, sequences), strict=True):
        assert answer == [reference.decode(ids, skip_special_tokens=flag) for flag in (False, True)], ids


def assert_agrees(folder, count):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = mixed_texts(count, seed=1)
    assert_same_ids(folder, reference, texts)

    sequences = [reference.encode(text).ids for text in texts[:500]]
    # Arbitrary ids, some past the end. No fallback bytes: one bad byte makes tokenizers replace its neighbours.
    ids = [i for i in range(reference.get_vocab_size() + 5) if not (reference.id_to_token(i) or "").startswith("<0x")]
    rng = random.Random(2)
    assert_same_text(folder, reference, sequences + [rng.choices(ids, k=rng.randint(0, 8)) for _ in range(300)])


@pytest.fixture
def real_folder(tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(REAL_MODEL, name), tmp_path)
    return tmp_path


def test_real_tokenizer(real_folder):
    assert_agrees(real_folder, 10_000)


def test_gpt2_tokenizer_whose_file_names_no_model_type(tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download("openai-community/gpt2", name), tmp_path)
    assert_agrees(tmp_path, 1000)


def split(regex, behavior="isolated", invert=False):
    return pre.Split(Regex(regex), behavior, invert=invert)


def then_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


@functools.cache
def trained(byte_level):
    """A vocabulary and merges learnt from barely split text, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = then_bytes() if byte_level else pre.Metaspace(split=False)
    alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()} if byte_level else {"limit_alphabet": 150}
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=["<unk>"], show_progress=False, **alphabet)
    tokenizer.train_from_iterator(mixed_texts(600, seed=3), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def assemble(model, normalizer, pre_tokenizer, decoder, template=None, added=()):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False), AddedToken("<tool>call", normalized=False), *added])
    tokenizer.post_processor = processors.ByteLevel()
    if template:
        specials = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
        around = processors.TemplateProcessing(single=template, special_tokens=specials)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), around])
    return tokenizer


def byte_level(pre_tokenizer, normalizer=None, ignore_merges=False, **rest):
    vocab, merges = trained(byte_level=True)
    # Without some of the merges, there are words that only ignore_merges finds whole.
    model = models.BPE(vocab, [m for i, m in enumerate(merges) if i % 10], ignore_merges=ignore_merges)
    return assemble(model, normalizer, pre_tokenizer, decoders.ByteLevel(), **rest)


def sentencepiece(
    pre_tokenizer=None, normalizer=None, decoder=None, fallback_bytes=256, unk="<unk>", fuse=True, **rest
):
    vocab, merges = trained(byte_level=False)
    names = dict.fromkeys([*vocab, *(f"<0x{byte:02X}>" for byte in range(fallback_bytes))])
    options = {"unk_token": unk} if unk else {}
    vocab = {name: i for i, name in enumerate(names)}
    model = models.BPE(vocab, merges, byte_fallback=fallback_bytes > 0, fuse_unk=fuse, **options)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    return assemble(model, normalizer, pre_tokenizer, decoder or decoders.Sequence(steps), template="<s> $A", **rest)


CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WHITE_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + WHITE_SPACE
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
MINIMAX = (
    "".join(rf"[^\r\n\p{{L}}\p{{N}}]?{word}{CONTRACTIONS}?|" for word in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*"))
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + WHITE_SPACE
)
QWEN3_5 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + WHITE_SPACE
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + WHITE_SPACE,
]
PREPEND_AND_REPLACE = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
FUSSY_TOKENS = [
    AddedToken("<|im_start|>", lstrip=True, normalized=False, special=True),
    AddedToken("<|im_end|>", rstrip=True, normalized=False, special=True),
    AddedToken("<|im", lstrip=True, rstrip=True, normalized=True),
    AddedToken("fox", single_word=True, normalized=False),
    AddedToken("the", single_word=True, normalized=True),
    AddedToken("Vie\u0323\u0302t", normalized=True),
    AddedToken("\n\n", normalized=False),
    AddedToken("naïve", normalized=False),
]

PUBLISHED_STYLES = {
    "gpt2": lambda: byte_level(pre.ByteLevel(add_prefix_space=False)),
    "smollm2": lambda: byte_level(pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])),
    "llama3": lambda: byte_level(then_bytes(split(LLAMA3)), ignore_merges=True, template="<s> $A"),
    "glm": lambda: byte_level(then_bytes(split(LLAMA3)), ignore_merges=True),
    "qwen": lambda: byte_level(then_bytes(split(LLAMA3.replace("{1,3}", ""))), normalizers.NFC()),
    "deepseek_v3": lambda: byte_level(then_bytes(*map(split, DEEPSEEK)), normalizers.Sequence([])),
    "minimax": lambda: byte_level(then_bytes(split(MINIMAX, "removed", invert=True)), normalizers.NFC()),
    "llama2": lambda: sentencepiece(normalizer=PREPEND_AND_REPLACE),
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: sentencepiece(
        pre.Split(" ", "merged_with_previous"),
        normalizers.Replace(" ", "▁"),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]),
        added=[AddedToken(run, normalized=False) for run in ("\n", "\n\n", "▁▁")],
    ),
    "qwen3_5": lambda: byte_level(then_bytes(split(QWEN3_5)), normalizers.NFC()),
}
OTHER_STYLES = {
    "prefix_space": lambda: byte_level(pre.Sequence([pre.Digits(False), pre.ByteLevel()]), template="<s> <s> $A </s>"),
    "literal_split": lambda: byte_level(then_bytes(pre.Split(".", "merged_with_next"))),
    "anchors_and_escapes": lambda: byte_level(then_bytes(split(r"\s+$|^\S|\P{L}\p{Lu}|[\u3040-\u309f]|\d"))),
    "regex_replace": lambda: byte_level(pre.ByteLevel(), normalizers.Replace(Regex(" {2,}"), " ")),
    "metaspace_always": lambda: sentencepiece(pre.Metaspace(), decoder=decoders.Metaspace()),
    "metaspace_never": lambda: sentencepiece(
        pre.Metaspace(prepend_scheme="never"), decoder=decoders.Metaspace(prepend_scheme="never")
    ),
    "unknown_fused": lambda: sentencepiece(pre.Metaspace(), fallback_bytes=0),
    "unknown_apart": lambda: sentencepiece(pre.Metaspace(), fallback_bytes=0, fuse=False),
    "unknown_dropped": lambda: sentencepiece(pre.Metaspace(), fallback_bytes=0, unk=None),
    "some_fallback_bytes": lambda: sentencepiece(pre.Metaspace(), fallback_bytes=0xE4),
    "added_byte_level": lambda: byte_level(pre.ByteLevel(), normalizers.NFC(), added=FUSSY_TOKENS),
    "added_prepend": lambda: sentencepiece(normalizer=PREPEND_AND_REPLACE, added=FUSSY_TOKENS),
    "added_metaspace": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first"), added=FUSSY_TOKENS),
}
STYLES = PUBLISHED_STYLES | OTHER_STYLES


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def test_gemma_opens_a_text_with_one_bos_though_its_files_add_none(tmp_path):
    reference = save(assemble(models.BPE(*trained(True)), None, then_bytes(), decoders.ByteLevel()), tmp_path)
    bos, ids = reference.token_to_id("<s>"), reference.encode("the fox").ids
    config = tmp_path / "tokenizer_config.json"
    config.write_text('{"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>"}')
    assert ask_talus(tmp_path, ["the fox", "<s>the fox"]) == [[ids, [bos, *ids]], [[bos, *ids], [bos, *ids]]]
    config.write_text('{"bos_token": "<s>"}')
    assert ask_talus(tmp_path, ["the fox"]) == [[ids, ids]]


@pytest.mark.parametrize("style", STYLES)
def test_style(style, tmp_path):
    save(STYLES[style](), tmp_path)
    assert_agrees(tmp_path, 400)


@pytest.mark.parametrize("regex", [r"[\s\p{P}]", r"\p{L}*"])
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behavior(behavior, invert, regex, tmp_path):
    reference = save(byte_level(then_bytes(split(regex, behavior, invert))), tmp_path)
    assert_same_ids(tmp_path, reference, mixed_texts(150, seed=4))


def test_every_character(tmp_path):
    """Unicode versions differ between the libraries. The ranges leave out large, uniform blocks."""
    ranges = [(0, 0x3400), (0xA000, 0xAC40), (0xF900, 0x14700), (0x16100, 0x17000), (0x18C00, 0x18E00)]
    ranges += [(0x1AF00, 0x1FC00), (0x2B700, 0x2B750), (0x2EBE0, 0x2EE60), (0x31340, 0x31360), (0x323A0, 0x323C0)]
    characters = [chr(point) for bounds in ranges for point in range(*bounds)]
    lines = [characters[i : i + 64] for i in range(0, len(characters), 64)]
    vocab = {letter: i for i, letter in enumerate(pre.ByteLevel.alphabet())}

    def check(normalizer, pre_tokenizer, texts):
        reference = save(assemble(models.BPE(vocab, []), normalizer, pre_tokenizer, decoders.ByteLevel()), tmp_path)
        expected = reference.encode_batch_fast(texts)
        for text, answer, encoding in zip(texts, ask_talus(tmp_path, texts), expected, strict=True):
            assert answer[0] == encoding.ids, ascii(text)

    classes = [r"\s", *(rf"\p{{{name}}}" for name in ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "Nd", "Nl", "No", "P", "S"])]
    labels = [normalizers.Replace(Regex(regex), chr(i + 1)) for i, regex in enumerate(classes)]
    check(normalizers.Sequence(labels), then_bytes(), ["".join(line) for line in lines])
    # Between marks of the highest and the lowest class, any other mark moves.
    check(normalizers.NFC(), then_bytes(), ["".join(f"\u0345{c}\u0334" for c in line) for line in lines])
    check(normalizers.NFC(), then_bytes(), ["가\u11a7", "가\u11a8", "\U00011935\U00011930"])


def test_long_runs(real_folder):
    reference = Tokenizer.from_file(str(real_folder / "tokenizer.json"))
    assert_same_ids(real_folder, reference, [character * 131072 + "a" for character in "Z \n"])


def test_tokens_only_in_the_config(tmp_path):
    reference = save(STYLES["qwen"](), tmp_path)
    first = reference.get_vocab_size()
    listed = {
        first + 1: {"content": "<|im_end|>", "special": True, "rstrip": True},
        first: {"content": "<|im", "special": False},
    }
    config = {"added_tokens_decoder": listed, "eos_token": "<|im_end|>", "pad_token": "<|im_start|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reference.add_tokens([AddedToken(**listed[i]) for i in sorted(listed)])
    reference.add_special_tokens(["<|im_start|>"])
    assert_same_ids(tmp_path, reference, mixed_texts(300, seed=5))
    assert_same_text(tmp_path, reference, [[first, first + 1, first + 2]])


KIMI = r"[\p{Han}]+|" + MINIMAX.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"[\r\n/]", r"[\r\n]")


@functools.cache
def ranked_bytes():
    """The trained vocabulary as tiktoken lists one: the single bytes, then the rest in the order of their merges."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    merged = [bytes(map(byte_of.get, left + right)) for left, right in trained(byte_level=True)[1]]
    merged = [token for token in merged if b"<" not in token]  # no real pattern learns a special token's name
    return list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *merged]))


def ranked_ids(text, regex, ranks, specials):
    """tiktoken's rule: join the neighbours that make the token of lowest rank, leftmost first."""
    for i, part in enumerate(re.split(f"({'|'.join(map(re.escape, specials))})", text)):
        if i % 2:
            yield specials[part]
            continue
        for word, _ in split(regex).pre_tokenize_str(part):
            pieces = [word.encode()] if word.encode() in ranks else [bytes([byte]) for byte in word.encode()]
            while pairs := [(ranks[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in ranks]:
                at = min(pairs)[1]
                pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
            yield from (ranks[piece] for piece in pieces)


def assert_ranked(folder, regex, ranks, specials, opening):
    texts = [*mixed_texts(300, seed=6), "".join(specials), "Aa々b〇A、中a。"]
    sequences = [list(ranked_ids(text, regex, ranks, specials)) for text in texts]
    assert ask_talus(folder, texts) == [[ids, opening + ids] for ids in sequences]
    assert [answer[0] for answer in ask_talus(folder, sequences)] == texts


def test_kimi_tiktoken_model(tmp_path):
    ranks = {token: rank for rank, token in enumerate(ranked_bytes())}
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    first = len(ranks)
    listed = {first + 2: {"content": "<|im_end|>", "special": True}, first + 9: {"content": "<tool>", "special": False}}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    specials = {"<|im_end|>": first + 2, "<tool>": first + 9, f"<|reserved_token_{first + 255}|>": first + 255}
    assert_ranked(tmp_path, KIMI, ranks, specials, [])
    assert ask_talus(tmp_path, [list(specials.values())])[0][1] == "<tool>"

    (tmp_path / "tiktoken.model").write_text("".join(lines[:7] + lines[8:]))
    with pytest.raises(AssertionError, match=r"tiktoken\.model: expected a token and the rank 7"):
        ask_talus(tmp_path, [])


@pytest.mark.parametrize("listed", [False, True])
def test_mistral_tekken_json(listed, tmp_path):
    regex = MINIMAX.replace(f"{CONTRACTIONS}?", "").replace("{1,3}", "")
    vocab = [{"rank": i, "token_bytes": base64.b64encode(token).decode()} for i, token in enumerate(ranked_bytes())]
    tekken = {"config": {"pattern": regex, "default_vocab_size": 1200, "default_num_special_tokens": 40}}
    specials = {"<unk>": 0, "<s>": 1, "</s>": 2, "<SPECIAL_39>": 39} | {"<tool>" if listed else "[INST]": 3}
    if listed:
        tekken["special_tokens"] = [{"rank": i, "token_str": name} for name, i in specials.items() if i < 39]
    (tmp_path / "tekken.json").write_text(json.dumps(tekken | {"vocab": vocab}))
    ranks = {token: 40 + rank for rank, token in enumerate(ranked_bytes()[:1160])}
    assert_ranked(tmp_path, regex, ranks, specials, [1])
