"""A completion's text_offset indexes its text, whatever the tokenizer adds, drops or changes."""

import pytest
from conftest import CHECKPOINTS, Server
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

MODEL = CHECKPOINTS / "llama"
BOS, EOS = "<|endoftext|>", "<|im_end|>"
SCORE = {"echo": True, "logprobs": 0, "max_tokens": 0}


def serve(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return Server(MODEL, "--tokenizer", folder, "--threads", 1)


@pytest.fixture(scope="module")
def wrapping(tmp_path_factory):
    """A server whose tokenizer composes accents and puts a token on each side of a text, and that tokenizer."""
    tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFC()
    specials = [(name, tokenizer.token_to_id(name)) for name in (BOS, EOS)]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{BOS} $A {EOS}", special_tokens=specials)
    with serve(tokenizer, tmp_path_factory.mktemp("wrapping")) as server:
        yield server, tokenizer


def echoed(server, **fields):
    choice = server.complete(**SCORE | fields)["choices"][0]
    return choice["text"], choice["logprobs"]["text_offset"]


@pytest.mark.parametrize("prompt", ["The sky is", f"{BOS}twice", "a 歪 b", "cafe\u0301 and the\u0301 end", ""])
def test_added_tokens_take_no_room(wrapping, prompt):
    server, tokenizer = wrapping
    own = [start for start, _ in tokenizer.encode(prompt, add_special_tokens=False).offsets]
    assert echoed(server, prompt=prompt) == (prompt, [0, *own, len(prompt)])
    assert echoed(server, prompt=prompt, truncate_prompt_tokens=100) == (prompt, [0, *own, len(prompt)])


def test_truncation_leaks_no_added_token(wrapping):
    server, _ = wrapping
    fields = {"prompt": "1234", "truncate_prompt_tokens": 3}  # a token for each digit
    assert echoed(server, **fields, truncation_side="right") == ("12", [0, 0, 1])
    assert echoed(server, **fields) == ("34", [0, 1, 2])
    assert echoed(server, prompt="1234", truncate_prompt_tokens=1) == ("", [0])


def test_token_ids_are_echoed_in_full(wrapping):
    server, tokenizer = wrapping
    assert echoed(server, prompt=tokenizer.encode("1").ids) == (f"{BOS}1{EOS}", [0, len(BOS), len(BOS) + 1])


def test_offsets_of_the_output(wrapping):
    server, tokenizer = wrapping

    def repeating(token, **fields):
        return echoed(server, prompt="12", max_tokens=3, logit_bias={tokenizer.token_to_id(token): 100}, **fields)

    assert repeating("7") == ("12777", [0, 0, 1, 2, 2, 3, 4])
    assert repeating("<|im_start|>", echo=False) == ("", [0, 0, 0])
    assert repeating("<|im_start|>", echo=False, skip_special_tokens=False)[1] == [0, 12, 24]
    assert repeating("7", echo=False, stop="777") == ("", [0, 0, 0])
    assert repeating("Ń", echo=False) == ("\ufffd" * 3, [0, 1, 2])  # a byte that continues no character
    assert repeating("æ", echo=False) == ("\ufffd" * 3, [0, 1, 2])  # a byte that begins one


def test_spaces_that_the_tokenizer_adds_or_swallows(tmp_path):
    vocabulary = {name: number for number, name in enumerate(["▁", "a", "b", "▁a", "▁b"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="always")
    tokenizer.add_special_tokens([AddedToken("<s>", rstrip=True)])
    with serve(tokenizer, tmp_path) as server:
        assert echoed(server, prompt="a b") == ("a b", [0, 1])
        assert echoed(server, prompt=" a b") == (" a b", [0, 2])
        assert echoed(server, prompt="a<s>ba") == ("a<s>ba", [0, 1, 4, 5])
        assert echoed(server, prompt="<s>   ba b")[1][2:] == [7, 8]
