"""Many packets from every sender through the receiver, judged with numpy from the handshakes alone."""

from dataclasses import dataclass

import numpy as np

from ....common.errors import CheckFailed
from ....common.parameters.counted_write import COUNTER_STRIDE_BYTES, GRANULE_BYTES, CountedWriteParameters, Kind
from ....rtl.counted_write import CountedWrite
from ...sim.bulk import BulkResult, Traffic, run_bulk
from ...sim.payload import Beats
from ...sim.verilog import to_verilog
from .harness import DELAY_BITS, ClosedLoop

_MOST_GRANULES = 6
_SHARED_GRANULES = 256
"""The area that all additions go to. Each store has a place of its own beyond it."""
_REORDER_FLITS = 200
_PACKETS_PER_WAIT = 8
_UNWRITTEN_WORD = 0xA5A5A5A5


@dataclass(frozen=True)
class BulkReport:
    senders: int
    flits: int
    bytes: int
    cycles: int
    commits_out_of_order: int
    waits_armed_before: int
    waits_armed_after: int


def run_packets(receiver: CountedWrite, packets: int, *, simulator: str = "verilator", seed: int = 0) -> BulkReport:
    """Raises `CheckFailed` if a byte is lost, or if a waiter wakes early or not at all."""
    parameters, rng = receiver.parameters, np.random.default_rng(seed)
    flits, sizes = _random_flits(parameters, rng, packets)
    count = len(sizes)
    waits = _random_waits(parameters, rng, flits, sizes, packets // _PACKETS_PER_WAIT)
    delays = np.where(rng.random(count) < 0.02, rng.integers(1 << DELAY_BITS, size=count), rng.integers(24, size=count))
    result = run_bulk(
        to_verilog(ClosedLoop(receiver), "counted_write_loop"),
        {"flit": [flits], "wait": [waits], "delay": [{"cycles": delays}]},
        {
            "credit": count,
            "write": count,
            "commit": count,
            "reply": 0,
            "wake": len(waits["waiter"]) - parameters.waiters,
        },
        simulator=simulator,
        traffic=Traffic(idle=0.1, stall=0.15, seed=seed, quiet_cycles=2 << DELAY_BITS),
    )
    _check_memory(flits, sizes, result.outputs["write"])
    committed = _answer_cycles(result, result.outputs["write"]["tag"], "commit", "tag")
    waits = {name: values[: -parameters.waiters] for name, values in waits.items()}
    met = _cycles_met(flits, sizes, committed, waits)
    if early := np.count_nonzero(_answer_cycles(result, waits["waiter"], "wake", "waiter") <= met):
        raise CheckFailed(f"{early} of {len(met)} waiters woke before their bytes were committed")
    before = int(np.count_nonzero(result.handshakes["wait"][: len(met)] < met))
    senders, overtaken = len(np.unique(result.outputs["credit"]["sender"])), np.count_nonzero(np.diff(committed) < 0)
    return BulkReport(
        senders=senders,
        flits=count,
        bytes=int(sizes.sum()),
        cycles=result.cycles,
        commits_out_of_order=int(overtaken),
        waits_armed_before=before,
        waits_armed_after=len(met) - before,
    )


def _random_flits(
    parameters: CountedWriteParameters, rng: np.random.Generator, packets: int
) -> tuple[Beats, np.ndarray]:
    """The flits in their order of arrival, and the bytes of each."""
    granules, add = rng.integers(1, _MOST_GRANULES + 1, packets), rng.random(packets) < 0.25
    own_place = _SHARED_GRANULES + np.cumsum(granules * ~add) - granules
    place = np.where(add, rng.integers(_SHARED_GRANULES - _MOST_GRANULES, size=packets), own_place)
    # Half of the packets share counter 0, so that its updates come back to back.
    counter = rng.integers(parameters.counters, size=packets) * rng.integers(2, size=packets)
    headers = {
        "offset": parameters.data_start + GRANULE_BYTES * place,
        "size": GRANULE_BYTES * granules,
        "add": add,
        "counter_offset": COUNTER_STRIDE_BYTES * counter,
        "sender": rng.integers(parameters.senders, size=packets),
    }
    lengths = -(-headers["size"] // parameters.flit_bytes)
    packet = np.repeat(np.arange(packets), lengths)
    index = np.arange(len(packet)) - (np.cumsum(lengths) - lengths)[packet]
    order = np.argsort(np.arange(len(packet)) + rng.uniform(0, _REORDER_FLITS, len(packet)))
    flits = {name: values[packet[order]] for name, values in headers.items()} | {"index": index[order]}
    flits["kind"] = np.full(len(packet), Kind.COUNTED, np.uint8)
    flits["data"] = rng.integers(1 << 32, size=(len(packet), parameters.flit_bytes // 4), dtype=np.uint32)
    return flits, np.minimum(parameters.flit_bytes, flits["size"] - flits["index"] * parameters.flit_bytes)


def _random_waits(
    parameters: CountedWriteParameters, rng: np.random.Generator, flits: Beats, sizes: np.ndarray, count: int
) -> Beats:
    """Wait for running totals along the way, then for each counter's last. Each waiter ends on a byte too many."""
    counter, totals = flits["counter_offset"] // COUNTER_STRIDE_BYTES, np.zeros(len(sizes), np.int64)
    ends = []
    for number in np.unique(counter):
        own = np.flatnonzero(counter == number)
        totals[own] = np.cumsum(sizes[own])
        ends.append(own[-1])
    along = np.sort(rng.integers(len(sizes), size=count)) - rng.choice([0, 0, 0, _REORDER_FLITS], count)
    picks = np.concatenate([np.maximum(along, 0), ends, np.resize(ends, parameters.waiters)])
    waiter, expected = rng.integers(parameters.waiters, size=len(picks)), totals[picks]
    waiter[-parameters.waiters :] = np.arange(parameters.waiters)
    expected[-parameters.waiters :] += 1
    return {"expected": expected, "counter": counter[picks], "waiter": waiter}


def _check_memory(flits: Beats, sizes: np.ndarray, writes: Beats) -> None:
    words = flits["data"].shape[1]
    addresses = flits["offset"] + flits["index"] * 4 * words

    def image(address: np.ndarray, size: np.ndarray, beats: Beats) -> np.ndarray:
        memory = np.full(int(address.max()) // 4 + words, _UNWRITTEN_WORD, np.uint32)
        for word in range(words):
            stores, adds = ((size > 4 * word) & (beats["add"] == add) for add in (0, 1))
            memory[address[stores] // 4 + word] = beats["data"][stores, word]
            np.add.at(memory, address[adds] // 4 + word, beats["data"][adds, word])
        return memory

    if not np.array_equal(image(addresses, sizes, flits), image(writes["address"], writes["size"], writes)):
        raise CheckFailed("memory differs from what was sent")
    if not np.array_equal(addresses, writes["address"]):
        raise CheckFailed("the writes are not in the order of the flits")


def _answer_cycles(result: BulkResult, keys: np.ndarray, stream: str, field: str) -> np.ndarray:
    """When each request was answered: the nth with a key by the nth beat of `stream` with that key."""
    answers = result.outputs[stream][field]
    asked, answered = np.argsort(keys, kind="stable"), np.argsort(answers, kind="stable")
    if not np.array_equal(keys[asked], answers[answered]):
        raise CheckFailed(f"the beats of {stream} do not match their requests")
    cycles = np.empty(len(keys), np.int64)
    cycles[asked] = result.handshakes[stream][answered]
    return cycles


def _cycles_met(flits: Beats, sizes: np.ndarray, committed: np.ndarray, waits: Beats) -> np.ndarray:
    """The cycle in which memory committed the last byte that each wait needs."""
    met = np.empty(len(waits["counter"]), np.int64)
    for counter in np.unique(waits["counter"]):
        own = np.flatnonzero(flits["counter_offset"] == counter * COUNTER_STRIDE_BYTES)
        own, asking = own[np.argsort(committed[own])], waits["counter"] == counter
        met[asking] = committed[own[np.searchsorted(np.cumsum(sizes[own]), waits["expected"][asking])]]
    return met
