"""Speculative decoding: how many tokens a step yields."""

from typing import NamedTuple


class Speculation(NamedTuple):
    draft_tokens: int = 0
    acceptance: float = 0.0
    """The chance that a drafted token is accepted, given that those before it were."""

    @property
    def tokens_per_step(self) -> float:
        return sum(self.acceptance**position for position in range(self.draft_tokens + 1))


NO_SPECULATION = Speculation()
