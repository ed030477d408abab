"""Completes prompts, then answers a chat in JSON. Usage: python offline.py [MODEL]"""

import sys

from talus import LLM, SamplingParams
from talus.sampling_params import StructuredOutputsParams

llm = LLM(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")

prompts = ["The capital of France is", "One, two, three,"]
for output in llm.generate(prompts, SamplingParams(temperature=0, max_tokens=8)):
    print(f"{output.prompt!r} -> {output.outputs[0].text!r}")

schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
params = SamplingParams(temperature=0, max_tokens=40, structured_outputs=StructuredOutputsParams(json=schema))
[answer] = llm.chat([{"role": "user", "content": "Which city is the capital of Italy? Answer in JSON."}], params)
print(answer.outputs[0].text)
