"""The bench of `counted_write`."""

from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.parameters.counted_write import (
    COUNTED_WRITE,
    COUNTER_STRIDE_BYTES,
    GRANULE_BYTES,
    Kind,
    Status,
)
from ....common.presets import settings_of
from ....rtl.counted_write import CountedWrite
from ...env.bench import Bench, Cover, Covers, PairCover, Stimulus, Trace, either
from ...env.checker import Checker, Observed, Peer, Reply
from ...env.rates import beat_interval_cycles
from ...env.sizes import Settings
from ...sim.payload import Beat
from ..bit_patterns import one_bit_off, word_of_runs
from .checker import CountedWriteChecker
from .proofs import PROOFS

_PROBE_MEMORY_CYCLES = 1


class _StimulusBuilder:
    """Collects flits and waits. It counts the results from what each packet is meant to do."""

    def __init__(self, parameters: Any, rng: np.random.Generator) -> None:
        self.parameters, self.rng = parameters, rng
        self.flits: list[Beat] = []
        self.waits: list[Beat] = []
        self.totals = [0] * parameters.counters
        self.results = 0

    def flit(self, kind: Kind, results: int, **fields: Any) -> None:
        """What the caller leaves out is noise, since that kind of flit must ignore it."""
        widths = {"offset": 32, "counter_offset": 32, "size": 16, "index": 12, "add": 1}
        noise: Beat = {name: int(self.rng.integers(1 << bits)) for name, bits in widths.items()}
        noise["data"] = self.rng.integers(1 << 32, size=self.parameters.flit_bytes // 4)
        noise["sender"] = int(self.rng.integers(self.parameters.senders))
        self.flits.append(noise | {"kind": int(kind)} | fields)
        self.results += 1 + results

    def packet(self, size: int, counter: int | None, *, refused: bool = False, **fields: int) -> None:
        granules = (self.parameters.region_bytes - self.parameters.data_start - size) // GRANULE_BYTES
        header = {
            "offset": self.parameters.data_start + GRANULE_BYTES * int(self.rng.integers(granules)),
            "sender": int(self.rng.integers(self.parameters.senders)),
            "add": int(self.rng.integers(2)),
        }
        if counter is not None:
            header["counter_offset"] = counter * COUNTER_STRIDE_BYTES
            self.totals[counter] += 0 if refused else size
        for index in range(max(1, -(-size // self.parameters.flit_bytes))):
            kind = Kind.PLAIN if counter is None else Kind.COUNTED
            self.flit(kind, index == 0 or not refused, size=size, index=index, **header | fields)

    def lone_flit(self, counter: int) -> None:
        """Add one flit of a packet of any length, at an address with long carries. It may lie beyond the end."""
        p, rng = self.parameters, self.rng
        room = min(p.region_bytes - p.data_start, 1 << 16) // GRANULE_BYTES - 1
        size = GRANULE_BYTES * (1 + int(rng.choice([word_of_runs(rng.integers, 12), rng.integers(room)])) % room)
        highest = (p.region_bytes - size) // GRANULE_BYTES * GRANULE_BYTES
        offset = min(max(GRANULE_BYTES * word_of_runs(rng.integers, highest.bit_length() - 4), p.data_start), highest)
        if rng.random() < 0.3:  # it ends where the region does
            offset = highest
        flits = -(-size // p.flit_bytes)
        index = int(
            rng.choice([flits - 1, rng.integers(flits), rng.integers(flits), flits, word_of_runs(rng.integers, 12)])
        )
        self.totals[counter] += min(max(size - index * p.flit_bytes, 0), p.flit_bytes)
        self.flit(Kind.COUNTED, 1, offset=offset, size=size, index=index, counter_offset=counter * COUNTER_STRIDE_BYTES)

    def one_bad_bit(self, counter: int) -> None:
        """Add a write that is right but for a single bit, which is too low or too high."""
        p = self.parameters
        header = {"offset": p.data_start, "size": GRANULE_BYTES, "counter_offset": counter * COUNTER_STRIDE_BYTES}
        forbidden = {
            "offset": [*range(4), *range((p.region_bytes - 1).bit_length(), 32)],
            "size": range(4),
            "counter_offset": [*range(8), *range((p.data_start - 1).bit_length(), 32)],
        }
        choices = [(field, bit) for field, bits in forbidden.items() for bit in bits]
        field, bit = choices[self.rng.integers(len(choices))]
        self.flit(Kind.COUNTED, 1, index=0, **header | {field: header[field] | 1 << bit})

    def later_flits_of_a_bad_write(self) -> None:
        """Only flit 0 reports it, so each bit of `index` must silence the reply alone."""
        size = (1 << 16) - GRANULE_BYTES
        for bit in range(((size - 1) // self.parameters.flit_bytes).bit_length()):
            self.flit(Kind.PLAIN, 0, offset=0, size=size, index=1 << bit)

    def flag(self, counter: int, amount: int) -> None:
        self.totals[counter] += amount
        data = np.frombuffer((amount % 2**64).to_bytes(self.parameters.flit_bytes, "little"), "<u4")
        self.flit(Kind.FLAG, 0, counter_offset=counter * COUNTER_STRIDE_BYTES, data=data)

    def bad_packets(self) -> list[tuple[int, dict[str, int]]]:
        """The size and the header fields of one write for each way to be wrong."""
        start, end = self.parameters.data_start, self.parameters.region_bytes // GRANULE_BYTES * GRANULE_BYTES
        offsets = (start + 8, start - 16, 0, end - 48, 2**32 - 16)
        return [
            *((size, {}) for size in (0, 40)),
            *((64, {"offset": offset}) for offset in offsets),
            *((64, {"counter_offset": offset}) for offset in (8, start, 1 << 31)),
        ]

    def wait(self, counter: int, waiter: int, short_by: int = 0) -> None:
        """Add a wait for all that the counter has been sent so far, less `short_by`."""
        expected = (self.totals[counter] - short_by) % 2**self.parameters.counter_bits
        self.waits.append({"expected": expected, "counter": counter, "waiter": waiter % self.parameters.waiters})
        self.results += 1

    def bad_flag(self, counter: int) -> None:
        """It must be reported whatever its `index` and `size`, which only a write has."""
        wrong_bit = 1 << int(self.rng.choice([*range(8), *range((self.parameters.data_start - 1).bit_length(), 32)]))
        index = int(self.rng.choice([0, 1, int(self.rng.integers(1 << 12))]))
        self.flit(Kind.FLAG, 1, counter_offset=counter * COUNTER_STRIDE_BYTES | wrong_bit, index=index)

    def large_flag(self, counter: int) -> None:
        """Add a flag with long carries. The counter stays in half its range, so a wait that is met stays met."""
        bits = self.parameters.counter_bits
        amount = word_of_runs(self.rng.integers, bits) ^ int(self.rng.choice([0, self.rng.integers(1 << bits - 2)]))
        while amount and self.totals[counter] + amount > 3 << bits - 3:
            amount //= 2
        self.flag(counter, amount)

    def approach_threshold(self, counter: int) -> None:
        """Bring the counter to just short of what several waiters expect, and then send the rest."""
        self.large_flag(counter)
        self.packet(GRANULE_BYTES, counter)
        self.flag(counter, 1)
        for waiter in self.rng.permutation(self.parameters.waiters)[:3]:
            self.wait(counter, int(waiter))

    def check_total(self, counter: int) -> None:
        """Add two waits after a counter's last addition. One fails if it is too low, and one if it is too high."""
        waiter = int(self.rng.integers(self.parameters.waiters))
        for short_by in (0, 2 ** (self.parameters.counter_bits - 1) - 1):
            self.wait(counter, waiter, short_by)

    def first_uses(self, counters: range, *, odd_first: bool) -> None:
        """Each counter must start from zero. In order of parity, half come after all that are one bit away."""
        for counter in sorted(counters, key=lambda counter: counter.bit_count() % 2 != odd_first):
            self.flag(counter, counter)
            self.flag(counter, 1)

    def stimulus(self, more_results: int = 0) -> Stimulus:
        return Stimulus({"flit": self.flits, "wait": self.waits}, self.results + more_results)


class CountedWriteBench(Bench):
    name = "counted_write"
    presets = COUNTED_WRITE
    rtl = CountedWrite
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {"credits": 8, "slots": 8}
    rate_probes = ("sustained",)
    proofs = PROOFS
    transactions = 22
    always_ready = ("commit",)

    def directed(self) -> Stimulus:
        p = self.parameters
        builder, last = _StimulusBuilder(p, np.random.default_rng(0)), p.counters - 1
        for size, fields in builder.bad_packets():
            builder.packet(size, 0, refused=True, **fields)
        builder.flit(Kind.COUNTED, 1, offset=p.data_start, size=16, index=1, counter_offset=0)
        builder.later_flits_of_a_bad_write()
        builder.flit(Kind.FLAG, 1, counter_offset=4)
        builder.wait(0, waiter=0, short_by=16)  # before the wrap, so already met
        builder.packet(64, 0, offset=p.data_start)
        builder.packet(48, 0, offset=p.region_bytes // GRANULE_BYTES * GRANULE_BYTES - 48)
        for waiter in range(p.waiters + 2):  # all wake at once, and two are armed after the data
            builder.wait(0, waiter)
        builder.first_uses(range(1, last), odd_first=False)
        for counter in range(1, last):
            builder.check_total(counter)
        builder.flag(last, -40)
        builder.packet(64, last)  # across the wrap
        builder.wait(last, waiter=2)
        builder.packet(80, None)
        builder.flit(Kind.BARRIER, 1)
        builder.flit(Kind.BARRIER, 1)
        builder.flag(0, 2 ** (p.counter_bits - 1) - 128)
        builder.packet(16, 0)  # to half the range, the furthest that a wait can look ahead
        builder.waits.append({"expected": 2 ** (p.counter_bits - 1), "counter": 0, "waiter": 1})
        return builder.stimulus(more_results=1)

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        p = self.parameters
        builder, counters = _StimulusBuilder(p, rng), [int(rng.integers(p.counters))]
        swept = range(p.counters if transactions >= p.counters else 0)
        builder.first_uses(swept, odd_first=True)
        for _ in range(transactions):
            if rng.random() < 0.15:  # so that a longer test meets more counters
                counters.append(int(one_bit_off(rng, np.array(counters[-1]), p.counters.bit_length() - 1)))
            counter = int(rng.choice(counters[-3:]))
            size = GRANULE_BYTES * int(rng.integers(1, 7))
            choice = rng.random()
            if choice < 0.35:
                builder.packet(size, counter if choice < 0.27 else None)
            elif choice < 0.5:
                builder.lone_flit(counter)
            elif choice < 0.6:
                builder.one_bad_bit(counter)
            elif choice < 0.63:
                builder.bad_flag(counter)
            elif choice < 0.7:
                builder.flit(Kind.BARRIER, 1)
            elif choice < 0.83:
                builder.large_flag(counter)
            elif choice < 0.93:
                builder.approach_threshold(counter)
            else:
                size, fields = builder.bad_packets()[rng.integers(len(builder.bad_packets()))]
                builder.packet(size, counter, refused=True, **fields)
            if rng.random() < 0.5:
                builder.wait(counter, int(rng.integers(p.waiters)), short_by=int(rng.choice([0, 0, 1, 16])))
        for counter in dict.fromkeys([*swept, *counters]):
            builder.check_total(counter)
        places = np.arange(len(builder.flits)) + rng.uniform(0, 8, len(builder.flits))
        builder.flits = [builder.flits[n] for n in np.argsort(places)]
        return builder.stimulus()

    def checker(self) -> Checker:
        return CountedWriteChecker(self.parameters)

    def peer(self, random: Random, probe: str | None) -> Peer:
        def answer(seen: Observed) -> Iterable[Reply]:
            if seen.stream == "write":
                delay = _PROBE_MEMORY_CYCLES if probe else random.choice([1, 1, 2, 3, 5, 8, 30])
                yield Reply("commit", {"tag": seen.beat["tag"]}, delay)

        return answer

    def covers(self) -> Covers:
        def named(codes: Any, field: str, stream: str) -> Cover:
            bins = [code.name.lower() for code in codes]
            return Cover(field, stream, bins, lambda beat: [bins[beat[field]]])

        def write(beat: Beat) -> list[str]:
            return ["add" if beat["add"] else "store", "whole" if beat["size"] == flit_bytes else "partial"]

        def expected(beat: Beat) -> list[str]:
            return ["upper_half" if beat["expected"] >> self.parameters.counter_bits - 1 else "lower_half"]

        def arrival(old: Beat, new: Beat) -> list[str]:
            if max(old["kind"], new["kind"]) > Kind.PLAIN:
                return []
            if (old["sender"], old["offset"]) != (new["sender"], new["offset"]):
                return ["interleaved"] if (old["index"] + 1) * flit_bytes < old["size"] else []
            return ["in_order" if old["index"] < new["index"] else "reversed"]

        def commit(old: Beat, new: Beat) -> list[str]:
            step = (new["tag"] - old["tag"]) % self.parameters.slots
            return {1: ["in_order"], self.parameters.slots - 1: ["reversed"]}.get(step, [])

        senders = self.parameters.senders
        flit_bytes, waiters = self.parameters.flit_bytes, [str(n) for n in range(self.parameters.waiters)]
        write_bins = ["store", "add", "whole"]
        if flit_bytes > GRANULE_BYTES:
            write_bins.append("partial")
        return [
            PairCover("arrival", "flit", ("in_order", "reversed", "interleaved"), arrival),
            PairCover("commit", "commit", ("in_order", "reversed"), commit),
            either("credit", "credit", ("low_sender", "high_sender"), lambda beat: 2 * beat["sender"] >= senders),
            named(Kind, "kind", "flit"),
            named(Status, "status", "reply"),
            Cover("write", "write", write_bins, write),
            Cover("expected", "wait", ("lower_half", "upper_half"), expected),
            Cover("waiter", "wake", waiters, lambda beat: [str(beat["waiter"])]),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        builders = {name: _StimulusBuilder(self.parameters, rng) for name in ("lone", "sustained", "barrier", "flag")}
        builders["lone"].packet(GRANULE_BYTES, 0)
        builders["lone"].wait(0, 0)
        builders["sustained"].packet(32 * self.parameters.flit_bytes, 0)
        builders["barrier"].packet(GRANULE_BYTES, None)
        builders["barrier"].flit(Kind.BARRIER, 1)
        builders["flag"].flag(0, 1)
        builders["flag"].wait(0, 0)
        return {name: builder.stimulus() for name, builder in builders.items()}

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces

        def cycles_to(stream: str, probe: str) -> int:
            """The cycles from the first flit in to the first beat on `stream`, less the time in memory."""
            trace = probes[probe]
            return trace[stream][0] - trace["flit"][0] - (sum(trace["commit"]) - sum(trace["write"]))

        latency, to_ack, to_wake = cycles_to("wake", "lone"), cycles_to("reply", "barrier"), cycles_to("wake", "flag")
        interval = beat_interval_cycles(probes["sustained"], "flit", "write")
        shrunk = {key: value for key in self.small if (value := getattr(self.parameters, key)) != getattr(target, key)}
        return BlockTiming(
            latency_cycles=latency,
            initiation_interval_cycles=interval,
            rates={"flits_per_cycle": 1 / interval, "bytes_per_cycle": target.flit_bytes / interval},
            cycles={"data_to_ack": to_ack, "flag_to_wake": to_wake, "handshake_extra": to_ack + to_wake - latency},
            parameters=settings_of(target),
            scaled_from=shrunk or None,
        )
