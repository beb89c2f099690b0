"""The bench of `tma`."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX, MAX_RANK, STRIDE_BITS, TMA, TmaError, TmaParameters
from ....common.presets import settings_of
from ....golden.tma import Copy, Descriptor, DescriptorCache, Shape, requests
from ....rtl.tma import Tma
from ...env.bench import Bench, Cover, Covers, PairCover, Stimulus, Trace, either
from ...env.checker import Checker, InOrder, Observed, Peer, Reply
from ...env.rates import beat_interval_cycles, steady_interval_cycles
from ...env.sizes import Settings
from ...env.workload import ROUNDS, Operand, Workload
from ...sim.payload import Beat
from ..bit_patterns import word_of_runs
from .beats import copy_beat, copy_of, descriptor_beat, descriptor_of

_DESCRIPTOR_BYTES = 128
_PROBE_MEMORY_CYCLES = 20
_PROBE_ROWS = 4
_STEADY_INSTRUCTIONS = 8
_ENERGY_TILES = 8
_ENERGY_TILE_ROWS = 16
_LARGEST_STRIDE = (2**STRIDE_BITS - 1) * ALIGNMENT_BYTES
_LONE_HITS = [Copy(0), Copy(0, base=4096, shape=Shape((255, 255), (4096,)))]


class _Waiting(NamedTuple):
    copy: Copy
    missed: bool


class _Model:
    """A tile is known once its descriptor has been seen on the wires, so the checker trusts no copy of memory."""

    def __init__(self, parameters: TmaParameters) -> None:
        self._request_bytes = parameters.request_bytes
        self._cache = DescriptorCache(parameters.cache_entries)
        self._waiting: deque[_Waiting] = deque()
        self._arrived: deque[Descriptor] = deque()
        self._fetched: dict[int, Descriptor] = {}

    def __call__(self, stream: str, beat: Beat) -> Iterator[tuple[str, Beat]]:
        if stream == "descriptor":
            self._arrived.append(descriptor_of(beat))
        else:
            copy = copy_of(beat)
            missed = self._cache.misses(copy)
            self._waiting.append(_Waiting(copy, missed))
            if missed:
                yield "fetch", {"address": copy.descriptor_address}
        while self._waiting and (self._arrived or not self._waiting[0].missed):
            copy, missed = self._waiting.popleft()
            if missed:
                self._fetched[copy.descriptor_address] = self._arrived.popleft()
            tile = requests(copy, self._fetched[copy.descriptor_address], self._request_bytes)
            for number, request in enumerate(tile, 1):
                yield "o", request._asdict() | {"error": int(request.error), "last": number == len(tile)}


class _TileChecker(InOrder):
    """Every beat is compared, and a result is a whole tile."""

    def observe(self, seen: Observed) -> int:
        return super().observe(seen) and seen.beat.get("last", 0)


def _stimulus(copies: Sequence[Copy]) -> Stimulus:
    return Stimulus({"i": [copy_beat(copy) for copy in copies]}, len(copies))


def _word(random: Random, bits: int) -> int:
    return random.getrandbits(bits) if random.random() < 0.6 else word_of_runs(random.randrange, bits)


def _random_strides(random: Random, rank: int) -> tuple[int, ...]:
    return tuple(ALIGNMENT_BYTES * _word(random, random.choice([8, STRIDE_BITS, STRIDE_BITS])) for _ in range(rank - 1))


def _illegal(random: Random, copy: Copy) -> Copy:
    """A shape override with one bit set that a rule forbids, or with no base."""
    assert copy.base is not None and copy.shape is not None
    sizes, strides = copy.shape

    def with_bit(values: tuple[int, ...], bits: range) -> tuple[int, ...]:
        chosen = random.randrange(max(1, len(values)))
        masks = [1 << random.choice(bits) for _ in values]
        return tuple(value | masks[n] if n == chosen else value for n, value in enumerate(values))

    return random.choice(
        [
            replace(copy, base=copy.base | 1 << random.randrange(4)),
            replace(copy, base=None),
            replace(copy, start=with_bit(copy.start, range(32))),
            replace(copy, shape=Shape(with_bit(sizes, range(8, 32)), strides)),
            replace(copy, shape=Shape(sizes, with_bit(strides, range(4)))),
            replace(copy, shape=Shape(sizes, with_bit(strides, range(4 + STRIDE_BITS, 64)))),
        ]
    )


class TmaBench(Bench):
    name = "tma"
    presets = TMA
    rtl = Tma
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {"cache_entries": 4}
    rate_probes = ("sustained", "single_requests")
    energy_operands = ()

    def _directed_descriptors(self) -> list[Descriptor]:
        row_elements = self.parameters.request_bytes // 2
        matrix = Descriptor(base=0, rank=2, element_bytes=2, sizes=(3, 2), strides=(32,), box=(row_elements + 1, 2))
        five_d = replace(matrix, rank=MAX_RANK, sizes=(2**31 + 9,) * MAX_RANK, strides=(32, 48, 80, 112))
        return [
            matrix,
            replace(matrix, rank=1, element_bytes=8, sizes=(2**32 - 1,), box=(MAX_BOX,)),
            replace(matrix, sizes=(9, 2**32 - 1), strides=(_LARGEST_STRIDE,), box=(1, MAX_BOX)),
            *(
                replace(five_d, box=tuple(MAX_BOX if n == d else 1 for n in range(MAX_RANK)))
                for d in range(2, MAX_RANK)
            ),
            replace(matrix, rank=0),
            replace(matrix, rank=MAX_RANK + 1),
        ]

    def descriptor_at(self, address: int) -> Descriptor:
        """Memory starts with the directed descriptors. Everywhere else it holds random ones with small boxes."""
        directed = self._directed_descriptors()
        if address < len(directed) * _DESCRIPTOR_BYTES:
            return directed[address // _DESCRIPTOR_BYTES]
        random = Random(address)
        rank, element_bytes = min(random.randint(1, MAX_RANK + 2), MAX_RANK), random.choice([1, 2, 4, 8])
        columns = random.randint(1, min(MAX_BOX, 3 * self.parameters.request_bytes // 2 // element_bytes))
        box = (columns, *(random.choice([1, 1, 2, 3 if rank < 4 else 2]) for _ in range(rank - 1)))
        if rank > 1 and random.random() < 0.15:  # one long dimension
            long = random.randrange(1, rank)
            box = tuple(random.randint(3, 12) if n == long else 1 for n in range(rank))
        sizes = tuple(
            random.choice([random.randint(1, 2 * extent), _word(random, 31), _word(random, 31)]) for extent in box
        )
        strides = _random_strides(random, rank)
        return Descriptor(base=0, rank=rank, element_bytes=element_bytes, sizes=sizes, strides=strides, box=box)

    def directed(self) -> Stimulus:
        matrix, long_row, long_column, *others = (
            n * _DESCRIPTOR_BYTES for n in range(len(self._directed_descriptors()))
        )
        reshaped = Copy(matrix, (0, 0), 4096, Shape((255, 255), (_LARGEST_STRIDE,)))
        copies = [
            Copy(long_row, (-3,)),
            *(Copy(address, (0,) * MAX_RANK) for address in others),
            *(Copy(matrix, start) for start in ((0, 0), (-1, -1), (3, 0), (-(2**31), 0), (0, 2**31 - 1))),
            Copy(matrix, (1, 0), base=2**64 - ALIGNMENT_BYTES),
            reshaped,
            Copy(matrix, (0, 0)),
            Copy(matrix, (0, 0), invalidate=True),
            replace(reshaped, shape=Shape((0, 1), (0,))),
            replace(reshaped, base=4104),
            replace(reshaped, base=None),
            replace(reshaped, start=(0, 1)),
            replace(reshaped, shape=Shape((1, 256), (16,))),
            replace(reshaped, shape=Shape((1, 1), (24,))),
            replace(reshaped, shape=Shape((1, 1), (_LARGEST_STRIDE + ALIGNMENT_BYTES,))),
            replace(reshaped, shape=Shape((2**32 - 1,) * MAX_RANK, (2**64 - 1,) * (MAX_RANK - 1))),
            Copy(2**64 - 1, base=1),
            Copy(long_column, (8, 2**31 - 2)),
        ]
        # Refused copies take a cycle each, so these overflow the cache quickly.
        addresses = [n << 32 for n in range(1, self.parameters.cache_entries + 2)]
        copies += [Copy(address, base=1) for address in addresses + addresses[::-1]]
        return _stimulus(copies)

    def random_copy(self, random: Random, address: int) -> Copy:
        tensor = self.descriptor_at(address)
        start = tuple(
            random.choice([0, random.randint(-extent, 0), size - random.randint(0, extent), random.randint(0, size)])
            for size, extent in zip(tensor.sizes, tensor.box, strict=True)
        )
        if random.random() < 0.6:  # or few tiles of a high rank would read anything, and no address would show
            start = tuple(
                random.choice([0, max(0, size - 1), _word(random, 31) % max(1, size)]) for size in tensor.sizes
            )
        if random.random() < 0.3:
            chosen = random.randrange(tensor.rank)
            far = random.choice([_word(random, 32) - 2**31, (start[chosen] ^ 1 << random.randrange(31))])
            start = (*start[:chosen], far, *start[chosen + 1 :])
        plain = Copy(address, start, invalidate=random.random() < 0.05)
        moved = replace(plain, base=ALIGNMENT_BYTES * _word(random, 60))
        sizes = tuple(
            random.choice([random.randint(1, min(255, 2 * extent)), 1 << random.randrange(8)]) for extent in tensor.box
        )
        reshaped = replace(moved, start=(0,) * tensor.rank, shape=Shape(sizes, _random_strides(random, tensor.rank)))
        return random.choice([plain, plain, moved, reshaped, _illegal(random, reshaped)])

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        random = Random(int(rng.integers(2**63)))
        # Addresses one bit apart, so that every bit of a tag matters.
        near = random.getrandbits(64)
        addresses = [near ^ 1 << random.randrange(64) for _ in range(self.parameters.cache_entries + 3)]
        copies = []
        for _ in range(transactions):
            if random.random() < 0.25:  # so that a longer test meets more tensors
                addresses[random.randrange(len(addresses))] = near = near ^ 1 << random.randrange(64)
            copies.append(self.random_copy(random, random.choice(addresses)))
        return _stimulus(copies)

    def checker(self) -> Checker:
        return _TileChecker(_Model(self.parameters))

    def peer(self, random: Random, probe: str | None) -> Peer:
        """Memory, which answers in order. A tensor has moved at every fetch, so a stale entry shows.

        In the `lone` probe it also sends each further instruction, once the block is idle again.
        """
        due_cycle = 0
        further = deque(_LONE_HITS if probe == "lone" else [])
        box = (self.parameters.request_bytes // 2, 1 if probe == "single_requests" else _PROBE_ROWS)
        timed = replace(self._directed_descriptors()[0], sizes=(4096, 4096), strides=(8192,), box=box)

        def answer(seen: Observed) -> Iterator[Reply]:
            nonlocal due_cycle
            if seen.stream == "fetch":
                latency = _PROBE_MEMORY_CYCLES if probe else random.choice([1, 1, 3, 12])
                due_cycle = max(due_cycle, seen.cycle + latency)
                descriptor = timed if probe else self.descriptor_at(seen.beat["address"])
                moved = replace(descriptor, base=ALIGNMENT_BYTES * _word(random, 60))
                yield Reply("descriptor", descriptor_beat(moved), due_cycle - seen.cycle)
            elif seen.beat.get("last") and further:
                yield Reply("i", copy_beat(further.popleft()))

        return answer

    def covers(self) -> Covers:
        def override(beat: Beat) -> list[str]:
            return ["shape" if beat["override_shape"] else "base" if beat["override_base"] else "none"]

        def fill(beat: Beat) -> list[str]:
            if not beat["read_bytes"]:
                return [] if beat["error"] else ["all"]
            if beat["fill_before"]:
                return ["both" if beat["fill_after"] else "before"]
            return ["after" if beat["fill_after"] else "none"]

        def look_up(old: Beat, new: Beat) -> list[str]:
            if old["descriptor_address"] != new["descriptor_address"]:
                return ["another"]
            return ["invalidated" if new["invalidate"] else "hit"]

        def tile(old: Beat, new: Beat) -> list[str]:
            return ["one_request" if old["last"] else "many"] if new["last"] and not new["error"] else []

        return [
            PairCover("look_up", "i", ("hit", "invalidated", "another"), look_up),
            PairCover("tile", "o", ("one_request", "many"), tile),
            either("start", "i", ("not_negative", "negative"), lambda beat: beat["start"][0] >> 31),
            Cover("override", "i", ("none", "base", "shape"), override),
            Cover("invalidate", "i", ("0", "1"), lambda beat: [str(beat["invalidate"])]),
            Cover("rank", "descriptor", tuple("12345"), lambda beat: [str(beat["rank"])]),
            Cover("element_bytes", "descriptor", tuple("1248"), lambda beat: [str(1 << beat["element_log2"])]),
            Cover("fill", "o", ("none", "before", "after", "both", "all"), fill),
            Cover("error", "o", [error.name for error in TmaError], lambda beat: [TmaError(beat["error"]).name]),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {
            "lone": replace(_stimulus([Copy(0)]), results=1 + len(_LONE_HITS)),
            "sustained": _stimulus(_LONE_HITS * 6),
            # The queues fill behind the first miss, so only the later instructions show the steady state.
            "single_requests": _stimulus(_LONE_HITS * (self.parameters.lookahead + _STEADY_INSTRUCTIONS)),
        }

    def energy_workload(self, *operands: Operand) -> Workload:
        """Tiles along the rows of one matrix. The block queues its one descriptor, so that may come unasked."""
        width = self.parameters.request_bytes // 2
        box = (width, _ENERGY_TILE_ROWS)
        matrix = replace(self._directed_descriptors()[0], sizes=(4096, 4096), strides=(8192,), box=box)
        copies = [Copy(0, start=(n * width, 0)) for n in range(ROUNDS * _ENERGY_TILES)]
        beats = {"i": [copy_beat(copy) for copy in copies], "descriptor": [descriptor_beat(matrix)]}
        op = f"a request for {self.parameters.request_bytes} bytes, in tiles of {_ENERGY_TILE_ROWS}"
        return Workload(beats=beats, results=len(copies), op=op, ops_per_result=_ENERGY_TILE_ROWS)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        lone = probes["lone"]
        miss, hit, override = (out - sent for sent, out in zip(lone["i"], lone["o"][::_PROBE_ROWS], strict=True))
        requests_per_cycle = 1 / steady_interval_cycles(probes["sustained"]["o"])
        return BlockTiming(
            latency_cycles=hit,
            initiation_interval_cycles=beat_interval_cycles(probes["single_requests"]),
            rates={
                "requests_per_cycle": requests_per_cycle,
                "bytes_per_cycle": requests_per_cycle * target.request_bytes,
            },
            cycles={
                "override_latency": override,
                "miss_penalty": miss - hit - (lone["descriptor"][0] - lone["fetch"][0]),
            },
            parameters=settings_of(target),
            scaled_from=None if self.parameters == target else {"cache_entries": self.parameters.cache_entries},
        )
