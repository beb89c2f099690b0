"""The bench of `counted_write`."""

from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.parameters.counted_write import COUNTED_WRITE, COUNTER_STRIDE_BYTES, GRANULE_BYTES, Kind, Status
from ....common.presets import settings_of
from ....rtl.counted_write import CountedWrite
from ...env.bench import Bench, Cover, Covers, PairCover, Stimulus, Trace, either, interval_cycles
from ...env.checker import Checker, Observed, Peer, Reply
from ...env.sizes import Settings
from ...sim.payload import Beat
from ..bit_patterns import one_bit_off, run_word
from .checker import CountedWriteChecker
from .proofs import PROOFS

_PROBE_MEMORY_CYCLES = 1


class _Script:
    """Stimulus in the making. It counts the results from what each packet is meant to do."""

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

    def piece(self, counter: int) -> None:
        """One flit of a packet of any length, at an address with long carries; sometimes a flit beyond its end."""
        p, rng = self.parameters, self.rng
        room = min(p.region_bytes - p.data_start, 1 << 16) // GRANULE_BYTES - 1
        size = GRANULE_BYTES * (1 + int(rng.choice([run_word(rng.integers, 12), rng.integers(room)])) % room)
        highest = (p.region_bytes - size) // GRANULE_BYTES * GRANULE_BYTES
        offset = min(max(GRANULE_BYTES * run_word(rng.integers, highest.bit_length() - 4), p.data_start), highest)
        if rng.random() < 0.3:  # it ends where the region does
            offset = highest
        flits = -(-size // p.flit_bytes)
        index = int(
            rng.choice([flits - 1, rng.integers(flits), rng.integers(flits), flits, run_word(rng.integers, 12)])
        )
        self.totals[counter] += min(max(size - index * p.flit_bytes, 0), p.flit_bytes)
        self.flit(Kind.COUNTED, 1, offset=offset, size=size, index=index, counter_offset=counter * COUNTER_STRIDE_BYTES)

    def one_bad_bit(self, counter: int) -> None:
        """A write that is right but for a single bit, which is too low or too high."""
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
        """For all that the counter has been sent so far."""
        expected = (self.totals[counter] - short_by) % 2**self.parameters.counter_bits
        self.waits.append({"expected": expected, "counter": counter, "waiter": waiter % self.parameters.waiters})
        self.results += 1

    def bad_flag(self, counter: int) -> None:
        """It must be reported whatever its `index` and `size`, which only a write has."""
        wrong_bit = 1 << int(self.rng.choice([*range(8), *range((self.parameters.data_start - 1).bit_length(), 32)]))
        index = int(self.rng.choice([0, 1, int(self.rng.integers(1 << 12))]))
        self.flit(Kind.FLAG, 1, counter_offset=counter * COUNTER_STRIDE_BYTES | wrong_bit, index=index)

    def leap(self, counter: int) -> None:
        """A flag with long carries. A counter stays within half its range, so no wait that is met is ever unmet."""
        bits = self.parameters.counter_bits
        amount = run_word(self.rng.integers, bits) ^ int(self.rng.choice([0, self.rng.integers(1 << bits - 2)]))
        while amount and self.totals[counter] + amount > 3 << bits - 3:
            amount //= 2
        self.flag(counter, amount)

    def creep(self, counter: int) -> None:
        """To just short of what several waiters expect, and then the rest."""
        self.leap(counter)
        self.packet(GRANULE_BYTES, counter)
        self.flag(counter, 1)
        for waiter in self.rng.permutation(self.parameters.waiters)[:3]:
            self.wait(counter, int(waiter))

    def pin_down(self, counter: int) -> None:
        """After a counter's last addition: one wait fails if it is too low, and the next if it is too high."""
        waiter = int(self.rng.integers(self.parameters.waiters))
        for short_by in (0, 2 ** (self.parameters.counter_bits - 1) - 1):
            self.wait(counter, waiter, short_by)

    def first_uses(self, counters: range, *, odd_first: bool) -> None:
        """Each must start from zero. Taken by parity, half of them come after every counter that is one bit away."""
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
    proofs = PROOFS
    transactions = 22
    always_ready = ("commit",)

    def directed(self) -> Stimulus:
        p = self.parameters
        script, last = _Script(p, np.random.default_rng(0)), p.counters - 1
        for size, fields in script.bad_packets():
            script.packet(size, 0, refused=True, **fields)
        script.flit(Kind.COUNTED, 1, offset=p.data_start, size=16, index=1, counter_offset=0)
        script.later_flits_of_a_bad_write()
        script.flit(Kind.FLAG, 1, counter_offset=4)
        script.wait(0, waiter=0, short_by=16)  # before the wrap, so already met
        script.packet(64, 0, offset=p.data_start)
        script.packet(48, 0, offset=p.region_bytes // GRANULE_BYTES * GRANULE_BYTES - 48)
        for waiter in range(p.waiters + 2):  # all wake at once, and two are armed after the data
            script.wait(0, waiter)
        script.first_uses(range(1, last), odd_first=False)
        for counter in range(1, last):
            script.pin_down(counter)
        script.flag(last, -40)
        script.packet(64, last)  # across the wrap
        script.wait(last, waiter=2)
        script.packet(80, None)
        script.flit(Kind.BARRIER, 1)
        script.flit(Kind.BARRIER, 1)
        script.flag(0, 2 ** (p.counter_bits - 1) - 128)
        script.packet(16, 0)  # to half the range, the furthest that a wait can look ahead
        script.waits.append({"expected": 2 ** (p.counter_bits - 1), "counter": 0, "waiter": 1})
        return script.stimulus(more_results=1)

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        p = self.parameters
        script, counters = _Script(p, rng), [int(rng.integers(p.counters))]
        swept = range(p.counters if transactions >= p.counters else 0)
        script.first_uses(swept, odd_first=True)
        for _ in range(transactions):
            if rng.random() < 0.15:  # so that a longer test meets more counters
                counters.append(int(one_bit_off(rng, np.array(counters[-1]), p.counters.bit_length() - 1)))
            counter, size, choice = (
                int(rng.choice(counters[-3:])),
                GRANULE_BYTES * int(rng.integers(1, 7)),
                rng.random(),
            )
            if choice < 0.35:
                script.packet(size, counter if choice < 0.27 else None)
            elif choice < 0.5:
                script.piece(counter)
            elif choice < 0.6:
                script.one_bad_bit(counter)
            elif choice < 0.63:
                script.bad_flag(counter)
            elif choice < 0.7:
                script.flit(Kind.BARRIER, 1)
            elif choice < 0.83:
                script.leap(counter)
            elif choice < 0.93:
                script.creep(counter)
            else:
                size, fields = script.bad_packets()[rng.integers(len(script.bad_packets()))]
                script.packet(size, counter, refused=True, **fields)
            if rng.random() < 0.5:
                script.wait(counter, int(rng.integers(p.waiters)), short_by=int(rng.choice([0, 0, 1, 16])))
        for counter in dict.fromkeys([*swept, *counters]):
            script.pin_down(counter)
        places = np.arange(len(script.flits)) + rng.uniform(0, 8, len(script.flits))
        script.flits = [script.flits[n] for n in np.argsort(places)]
        return script.stimulus()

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
                return ["interleaved"] * ((old["index"] + 1) * flit_bytes < old["size"])
            return ["in_order" if old["index"] < new["index"] else "reversed"]

        def commit(old: Beat, new: Beat) -> list[str]:
            return {1: ["in_order"], self.parameters.slots - 1: ["reversed"]}.get(
                (new["tag"] - old["tag"]) % self.parameters.slots, []
            )

        senders = self.parameters.senders
        flit_bytes, waiters = self.parameters.flit_bytes, [str(n) for n in range(self.parameters.waiters)]
        return [
            PairCover("arrival", "flit", ("in_order", "reversed", "interleaved"), arrival),
            PairCover("commit", "commit", ("in_order", "reversed"), commit),
            either("credit", "credit", ("low_sender", "high_sender"), lambda beat: 2 * beat["sender"] >= senders),
            named(Kind, "kind", "flit"),
            named(Status, "status", "reply"),
            Cover("write", "write", ["store", "add", "whole"] + ["partial"] * (flit_bytes > GRANULE_BYTES), write),
            Cover("expected", "wait", ("lower_half", "upper_half"), expected),
            Cover("waiter", "wake", waiters, lambda beat: [str(beat["waiter"])]),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        scripts = {name: _Script(self.parameters, rng) for name in ("lone", "sustained", "barrier", "flag")}
        scripts["lone"].packet(GRANULE_BYTES, 0)
        scripts["lone"].wait(0, 0)
        scripts["sustained"].packet(32 * self.parameters.flit_bytes, 0)
        scripts["barrier"].packet(GRANULE_BYTES, None)
        scripts["barrier"].flit(Kind.BARRIER, 1)
        scripts["flag"].flag(0, 1)
        scripts["flag"].wait(0, 0)
        return {name: script.stimulus() for name, script in scripts.items()}

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces

        def cycles_to(stream: str, probe: str) -> int:
            """From the first flit in, less the time in memory."""
            trace = probes[probe]
            return trace[stream][0] - trace["flit"][0] - (sum(trace["commit"]) - sum(trace["write"]))

        latency, to_ack, to_wake = cycles_to("wake", "lone"), cycles_to("reply", "barrier"), cycles_to("wake", "flag")
        interval = max(interval_cycles(probes["sustained"][stream]) for stream in ("flit", "write"))
        shrunk = {key: value for key in self.small if (value := getattr(self.parameters, key)) != getattr(target, key)}
        return BlockTiming(
            latency_cycles=latency,
            initiation_interval_cycles=interval,
            rates={"flits_per_cycle": 1 / interval, "bytes_per_cycle": target.flit_bytes / interval},
            cycles={"data_to_ack": to_ack, "flag_to_wake": to_wake, "handshake_extra": to_ack + to_wake - latency},
            parameters=settings_of(target),
            scaled_from=shrunk or None,
        )
