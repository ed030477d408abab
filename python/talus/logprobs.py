"""Log probabilities, from the model's own distribution."""

from dataclasses import dataclass


@dataclass
class Logprob:
    logprob: float
    rank: int | None = None  # 1 for the likeliest token
    decoded_token: str | None = None
