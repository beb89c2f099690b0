"""Speculative decoding: how many tokens a step yields."""

from typing import NamedTuple

from ..costs.numbers import Number


class Speculation(NamedTuple):
    draft_tokens: int = 0
    acceptance: float = 0.0
    """The chance that the first drafted token is accepted."""
    falloff: float = 0.0
    """How much likelier each later one is to be rejected; see `tokens_per_step`."""

    @property
    def tokens_per_step(self) -> float:
        return tokens_per_step(*self)

    def __str__(self) -> str:
        return (
            f"the first of {self.draft_tokens} drafted tokens is accepted {self.acceptance:.0%} of the time, and with "
            f"a falloff of {self.falloff:.2g} a step yields {self.tokens_per_step:.2f} tokens"
        )


NO_SPECULATION = Speculation()


def tokens_per_step(draft_tokens: int, acceptance: Number, falloff: Number) -> Number:
    """A drafter builds on its own guesses. So if the n tokens before one were accepted, its own chance is
    acceptance ^ (1 + falloff x n). A step yields the accepted ones, and one token of the model's own."""
    return sum(acceptance ** (depth + falloff * depth * (depth - 1) / 2) for depth in range(draft_tokens + 1))
