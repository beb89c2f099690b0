"""The whole simulation: sessions arrive, and a router deals their requests to the workers."""

from collections.abc import Generator, Iterator, Sequence
from itertools import count
from random import Random
from time import monotonic

import simpy
from simpy.core import EmptySchedule

from ...common.jobs import Progress
from ..constants.assumed_serving import ROUTER_SEQUENCE_TOKENS
from ..workloads.session import PREFIX_BLOCK_TOKENS, Request, Session
from .kv_cache import Tier
from .plan import Plan
from .rank import Rank, Waiting
from .sequence import Ledger, SequenceState
from .server import Server
from .settings import ServingSettings

_PROGRESS_EVERY_S = 2

Process = Generator[simpy.Event, None, None]


class Cluster:
    def __init__(self, plan: Plan, settings: ServingSettings, progress: Progress) -> None:
        self.env, self.ledger, self.plan = simpy.Environment(), Ledger(), plan
        self.sequences: list[SequenceState] = []
        self.tool_calls: list[tuple[float, float]] = []
        """Each one's start and seconds."""
        self.servers: list[Server] = []
        self._router, self._random, self._progress = settings.router, Random(settings.seed), progress
        self._prefix_reuse = settings.prefix_reuse and plan.pools[0].paging.shares_prefixes
        self._cores = simpy.Resource(self.env, plan.cores)
        self._ended: dict[SequenceState, simpy.Event] = {}
        self._ranks: list[list[Rank]] = []
        self._routed_counts: list[Iterator[int]] = [count() for _ in plan.pools]
        for pool, domains in zip(plan.pools, plan.domains, strict=True):
            storage = Tier(pool.storage_pages) if pool.storage_pages else None
            servers = [Server(f"{pool.role} {n}", domain, pool, self, storage) for n, domain in enumerate(domains)]
            self.servers += servers
            # Neighbours in this list are of different workers.
            self._ranks.append([rank for row in zip(*(each.ranks for each in servers), strict=True) for rank in row])

    def run(self, sessions: Sequence[Session]) -> None:
        self.env.process(self._arrivals(sessions))
        total, told_s = sum(len(session.requests) for session in sessions), monotonic()
        try:
            while True:
                for _ in range(1000):
                    self.env.step()
                if monotonic() - told_s > _PROGRESS_EVERY_S:
                    told_s, done = monotonic(), len(self.sequences) - len(self._ended)
                    self._progress(f"{done:,} of {total:,} requests, {self.env.now:,.0f} s simulated")
        except EmptySchedule:
            return

    def hand_over(self, sequence: SequenceState, source: Rank) -> None:
        rank = self._route(1, sequence, source)
        sequence.decode_worker, sequence.blocks = rank.server.name, ()
        rank.submit(Waiting(sequence, source))

    def finish(self, sequence: SequenceState) -> None:
        sequence.finish_s, sequence.blocks = self.env.now, ()
        self._ended.pop(sequence).succeed()

    def _arrivals(self, sessions: Sequence[Session]) -> Process:
        for index, session in enumerate(sessions):
            yield self.env.timeout(max(session.arrival_s - self.env.now, 0))
            self.env.process(self._session(index, session))

    def _session(self, index: int, session: Session) -> Process:
        env = self.env
        for turn, request in enumerate(session.requests):
            if request.tool_s:
                with self._cores.request() as core:
                    yield core
                    self.tool_calls.append((env.now, request.tool_s))
                    yield env.timeout(request.tool_s)
            sequence = SequenceState(index, turn, request, env.now, self._rejection(request))
            self.sequences.append(sequence)
            if sequence.rejection:
                continue
            self._ended[sequence] = ended = env.event()
            if self._prefix_reuse:
                sequence.blocks = request.prefix_blocks[: request.input_tokens // PREFIX_BLOCK_TOKENS]
            yield env.timeout(self.plan.request_s)
            rank = self._route(0, sequence)
            sequence.prefill_worker = sequence.decode_worker = rank.server.name
            rank.server.take_prompt(sequence, rank)
            yield ended

    def _rejection(self, request: Request) -> str:
        tokens, first, last = request.input_tokens + request.output_tokens, self.plan.pools[0], self.plan.pools[-1]
        if not request.output_tokens:
            return "failed in the trace: no output tokens"
        if not request.input_tokens:
            return "no input tokens"
        if tokens > self.plan.max_context:
            return f"exceeds the context of {self.plan.max_context:,} tokens"
        for paging, held in ((first.paging, request.input_tokens + 1), (last.paging, tokens)):
            if paging.pages(held) > paging.capacity_pages:
                return "exceeds one worker's KV cache"
        return ""

    def _route(self, pool: int, sequence: SequenceState, source: Rank | None = None) -> Rank:
        ranks = self._ranks[pool]
        if self._router == "random":
            return self._random.choice(ranks)
        start = next(self._routed_counts[pool]) % len(ranks)
        if self._router == "round-robin":
            return ranks[start]

        def cost(rank: Rank) -> float:
            tokens = ROUTER_SEQUENCE_TOKENS * (len(rank.held) + len(rank.waiting))
            if source:  # at equal loads, the cache stays inside its NVLink domain
                return tokens if rank.server.domain == source.server.domain else tokens + 1
            by_prefix = self._router == "prefix" and sequence.blocks
            return tokens + rank.backlog_tokens + (rank.new_tokens(sequence) if by_prefix else 0)

        return min(ranks[start:] + ranks[:start], key=cost)
