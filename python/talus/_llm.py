"""The offline engine."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from talus import _native
from talus._convert import completion_output, flag_text, logprob_tables, native_params, native_prompt, refuse_if_set
from talus._tokenizer import Conversation, Tokenizer, render_chats
from talus.inputs import PromptType
from talus.outputs import RequestOutput
from talus.sampling_params import SamplingParams

Sampling = SamplingParams | Sequence[SamplingParams] | None
Bar = bool | Callable[..., Any]


class LLM:
    """A loaded model. Any thread may use it, and all threads' prompts are batched together.

    `model` is a folder or a hub name. The keyword arguments are the command line's engine flags, with underscores.
    An unknown or malformed flag and a bad prompt raise ValueError. Any other failure raises RuntimeError.
    """

    def __init__(self, model: str | os.PathLike[str], **flags: Any) -> None:
        given = {name: flag_text(value) for name, value in flags.items() if value is not None}
        self._model = _native.LLM(os.fspath(model), given)
        self._tokenizer = Tokenizer(self._model)
        try:
            self._has_text = self._model.vocabulary_size() > 0
        except ValueError:  # it was skipped, or dummy weights came without one
            self._has_text = False
        self._request_ids = itertools.count()
        self._process = os.getpid()

    def get_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """With what the model's publisher recommends."""
        defaults = self._model.default_sampling_params()
        # The engine holds these in float32, whose six digits give back what the publisher wrote.
        names = ("temperature", "top_p", "min_p", "repetition_penalty")
        floats: dict[str, Any] = {name: float(f"{getattr(defaults, name):.6g}") for name in names}
        return SamplingParams(top_k=defaults.top_k, max_tokens=defaults.max_tokens, **floats)

    def generate(
        self,
        prompts: PromptType | Sequence[PromptType],
        sampling_params: Sampling = None,
        *,
        use_tqdm: Bar = True,
        **unsupported: None,
    ) -> list[RequestOutput]:
        """Completes the prompts, and returns their outputs in the same order."""
        refuse_if_set(unsupported)
        batch: list[Any] = [prompts] if isinstance(prompts, str | Mapping) else list(prompts)
        if batch and isinstance(batch[0], int):
            batch = [batch]
        return self._run([self._read_prompt(prompt) for prompt in batch], sampling_params, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Sampling = None,
        use_tqdm: Bar = True,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: list[dict[str, Any]] | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        chat_template_content_format: str = "auto",  # whatever it says, the template is tried to find its format
        **unsupported: None,
    ) -> list[RequestOutput]:
        """Answers one conversation in OpenAI's form, or a list of them."""
        refuse_if_set(unsupported)
        texts = render_chats(
            self._model,
            messages,
            chat_template,
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            chat_template_kwargs=chat_template_kwargs,
        )
        prompts = [(text, self._tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        return self._run(prompts, sampling_params, use_tqdm)

    def _read_prompt(self, prompt: Any) -> tuple[str | None, list[int]]:
        if isinstance(prompt, str):
            return prompt, self._tokenizer.encode(prompt)
        if isinstance(prompt, list):
            return None, list(prompt)
        if not isinstance(prompt, Mapping):
            raise TypeError(f"a prompt must be a string, a dict or a list of token ids, not {type(prompt).__name__}")
        refuse_if_set({key: value for key, value in prompt.items() if key not in ("prompt", "prompt_token_ids")})
        if prompt.get("prompt_token_ids") is not None:
            return prompt.get("prompt"), list(prompt["prompt_token_ids"])
        if not isinstance(prompt.get("prompt"), str):
            raise TypeError("a prompt's dict needs a string as 'prompt', or 'prompt_token_ids'")
        return self._read_prompt(prompt["prompt"])

    def _token_text(self, token: int) -> str | None:
        return self._model.token_bytes(token).decode(errors="replace") if self._has_text else None

    def _run(
        self, prompts: Sequence[tuple[str | None, list[int]]], sampling: Sampling, use_tqdm: Bar
    ) -> list[RequestOutput]:
        if os.getpid() != self._process:
            raise RuntimeError("an LLM does not survive a fork; create it in the process that uses it")
        if isinstance(sampling, Sequence):
            if len(sampling) != len(prompts):
                raise ValueError(f"there are {len(prompts)} prompts, but {len(sampling)} sampling_params")
            params = list(sampling)
            converted = [native_params(each) for each in params]
        else:
            shared = self.get_default_sampling_params() if sampling is None else sampling
            params, converted = [shared] * len(prompts), [native_params(shared)] * len(prompts)

        requests = [native_prompt(index, tokens, converted[index]) for index, (_, tokens) in enumerate(prompts)]
        results = [RequestOutput(str(next(self._request_ids)), *prompt, None, [], True) for prompt in prompts]
        text_of = functools.cache(self._token_text)
        with (
            contextlib.closing(self._model.generate(requests)) as generation,
            _progress(use_tqdm, len(results)) as done,
        ):
            while (output := generation.next()) is not None:
                result, asked = results[output.prompt], params[output.prompt]
                result.outputs.append(completion_output(output, asked, text_of))
                if output.choice == 0:
                    result.num_cached_tokens = output.cached_prompt_tokens
                if output.choice == 0 and asked.prompt_logprobs is not None:
                    tables = logprob_tables(result.prompt_token_ids[1:], output.prompt_logprobs, text_of)
                    result.prompt_logprobs = [None, *tables]
                if len(result.outputs) == asked.n:
                    result.outputs.sort(key=lambda choice: choice.index)
                    done(result)
        return results


@contextlib.contextmanager
def _progress(use_tqdm: Bar, prompts: int) -> Iterator[Callable[[RequestOutput], None]]:
    """Yields the function to call with each finished prompt."""
    if not use_tqdm:
        yield lambda _: None
        return
    from tqdm.auto import tqdm  # slower to import than the rest of talus

    make_bar = use_tqdm if callable(use_tqdm) else tqdm
    tokens = 0
    with contextlib.closing(make_bar(total=prompts, desc="Processed prompts", dynamic_ncols=True)) as bar:

        def count(result: RequestOutput) -> None:
            nonlocal tokens
            tokens += sum(len(choice.token_ids) for choice in result.outputs)
            if seconds := bar.format_dict["elapsed"]:
                bar.set_postfix_str(f"output: {tokens / seconds:.1f} tokens/s", refresh=False)
            bar.update()

        yield count
