"""An LLM inference engine with the shape of vLLM's offline API."""

from talus import _native
from talus._llm import LLM
from talus.inputs import PromptType, TextPrompt, TokensPrompt
from talus.outputs import CompletionOutput, RequestOutput
from talus.sampling_params import SamplingParams

__version__ = _native.version
__all__ = ["LLM", "CompletionOutput", "PromptType", "RequestOutput", "SamplingParams", "TextPrompt", "TokensPrompt"]
