"""The few moments of unequal lengths that a steady state depends on."""

from bisect import bisect
from typing import NamedTuple


class Tail(NamedTuple):
    isl: float
    osl: float
    """These two are means over the requests."""
    running_isl: float
    running_osl: float
    """These two are means over the requests in flight, where each stays for as long as its answer is."""
    context_deviation: float
    """How the contexts in flight scatter, beyond what they would if all requests were equal."""
    prefilling_isl: float
    """The prompt that the mean input token belongs to, E[isl^2] / E[isl]."""
    isl_deviation: float
    position_deviation: float
    """How the input tokens' places in their prompts scatter, beyond what they would if all prompts were equal."""
    prompt_slices: tuple[float, ...]
    """The means of equally likely slices of the prompts, rising."""
    longest_isl: int
    longest: int
    """The prompt and the whole request that a worker must have room for."""

    def chunks(self, chunk_tokens: int) -> float:
        """The mean prompt's. A short prompt takes one, and a long one's last counts as a part of one."""
        short = bisect(self.prompt_slices, chunk_tokens)
        return (short + sum(self.prompt_slices[short:]) / chunk_tokens) / len(self.prompt_slices)

    def of_prompts(self) -> "Tail":
        """On a worker that only prefills, a request stays for as long as its prompt is."""
        return self._replace(osl=1, running_isl=self.prefilling_isl, running_osl=1, longest=self.longest_isl + 1)
