"""Seeded workloads, written as `name:key=value,key=value`."""

from itertools import accumulate, count, islice
from math import ceil
from random import Random
from typing import Annotated

from pydantic import Field

from ...common.errors import InputError
from ...common.schema import Document, validate
from .length_mix import MAX_CV, cut, log_deviation
from .session import PREFIX_BLOCK_TOKENS, Request, Session

MAX_REQUESTS = 5_000_000
_MAX_PREFIX_BLOCKS = 50_000_000

Count = Annotated[int, Field(ge=1, le=MAX_REQUESTS)]
Tokens = Annotated[int, Field(ge=1, le=10**7)]
Variation = Annotated[float, Field(ge=0, le=MAX_CV)]
Rate = Annotated[float, Field(ge=1e-6, le=1e9)]


class Generator(Document):
    isl: Tokens = 2048
    osl: Tokens = 256
    spread: Annotated[float, Field(ge=0, le=1)] = 0
    """Lengths are uniform from 1 - this to 1 times their value."""
    isl_cv: Variation = 0
    osl_cv: Variation = 0
    """A length with a coefficient of variation is log-normal, and its value is its mean."""
    max_length: Annotated[int, Field(ge=2, le=10**9)] | None = None

    def generate(self, random: Random) -> list[Session]:
        raise NotImplementedError

    def _length(self, tokens: int, cv: float, random: Random) -> int:
        if cv:
            sigma = log_deviation(cv)
            return max(1, round(tokens * random.lognormvariate(-sigma * sigma / 2, sigma)))
        return max(1, round(tokens * (1 - self.spread * random.random())))

    def _request(self, random: Random) -> Request:
        isl, osl = self._length(self.isl, self.isl_cv, random), self._length(self.osl, self.osl_cv, random)
        if self.max_length:
            isl, osl = map(int, cut(isl, osl, self.max_length))
        return Request(isl, osl)


class Poisson(Generator):
    rate: Rate = 10
    requests: Count = 1000

    def generate(self, random: Random) -> list[Session]:
        return [Session(at_s, (self._request(random),)) for at_s in _arrivals(self.requests, self.rate, random)]


class ClosedLoop(Generator):
    """Each user sends a request as soon as the last one ends."""

    users: Count = 32
    turns: Count = 10
    stagger: bool = False
    """Cut the first answers to different lengths. Otherwise users with equal lengths stay in convoy for ever."""

    def generate(self, random: Random) -> list[Session]:
        _require_few(self.users * self.turns, MAX_REQUESTS, "requests")
        sessions = []
        for user in range(self.users):
            first, *later = (self._request(random) for _ in range(self.turns))
            share = (user + 1) / self.users if self.stagger else 1
            sessions.append(Session(0, [first._replace(output_tokens=ceil(first.output_tokens * share)), *later]))
        return sessions


class Agentic(Generator):
    """Each turn's prompt is the last one, its answer and a tool's result of `isl` tokens."""

    rate: Rate = 1
    sessions: Count = 100
    turns: Count = 10
    system_tokens: Annotated[int, Field(ge=0, le=10**7)] = 4096
    """What every session's first prompt begins with."""
    tool_s: Annotated[float, Field(ge=0, le=1e6)] = 1
    """The mean of a tool call's exponentially distributed time on one core."""

    def generate(self, random: Random) -> list[Session]:
        requests, longest = self.sessions * self.turns, self.system_tokens + self.turns * (self.isl + self.osl)
        _require_few(requests, MAX_REQUESTS, "requests")
        _require_few(requests * longest // PREFIX_BLOCK_TOKENS, _MAX_PREFIX_BLOCKS, "prefix blocks")
        names = count()
        shared = tuple(islice(names, self.system_tokens // PREFIX_BLOCK_TOKENS))
        sessions = []
        for at_s in _arrivals(self.sessions, self.rate, random):
            blocks, context, turns = shared, self.system_tokens, []
            for _ in range(self.turns):
                result, answer, *_ = self._request(random)
                context += result
                blocks += tuple(islice(names, context // PREFIX_BLOCK_TOKENS - len(blocks)))
                tool_s = self.tool_s * random.expovariate(1)
                turns.append(Request(context, answer, blocks, tool_s if turns else 0.0))
                context += answer
            sessions.append(Session(at_s, turns))
        return sessions


GENERATORS: dict[str, type[Generator]] = {"poisson": Poisson, "closed-loop": ClosedLoop, "agentic": Agentic}


def parse_generator(text: str) -> Generator | None:
    """None if `text` names no generator."""
    name, _, settings = text.partition(":")
    if (kind := GENERATORS.get(name.strip().lower())) is None:
        return None
    values = {}
    for setting in filter(str.strip, settings.split(",")):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or key in values:
            raise InputError(f"{name}: write each setting once, as key=value, not {setting!r:.40}")
        values[key] = value
    generator = validate(kind, values, name)
    if generator.spread and (generator.isl_cv or generator.osl_cv):
        raise InputError(f"{name}: spread makes the lengths uniform, and a cv log-normal; give one of them")
    return generator


def _arrivals(how_many: int, rate: float, random: Random) -> list[float]:
    return list(accumulate((random.expovariate(rate) for _ in range(how_many - 1)), initial=0.0))


def _require_few(how_many: int, most: int, what: str) -> None:
    if how_many > most:
        raise InputError(f"the workload would have {how_many:,} {what}; the limit is {most:,}")
