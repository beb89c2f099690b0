from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from bit2rack import characterize, verify
from bit2rack.common.parameters.tma import TmaError, TmaParameters
from bit2rack.golden.tma import Copy, Descriptor, Request, Shape, requests
from bit2rack.tb.benches.tma.bulk import TmaWithMemory

PARAMETERS = TmaParameters()
MEMORY_CYCLES = 100
MEMORY_START = 2**40 - 2**17  # so that addresses carry into the upper bits
MEMORY = np.random.default_rng(0).integers(1, 256, 2**21, np.uint8)  # no zeros, so fill can't pass for data


@pytest.fixture(scope="module")
def tma():
    return TmaWithMemory(PARAMETERS, MEMORY_CYCLES)


@pytest.fixture(params=["golden", "rtl"])
def tiles_of(request):
    def golden(copies, descriptors):
        return [requests(copy, descriptors[copy.descriptor_address], PARAMETERS.request_bytes) for copy in copies]

    def rtl(copies, descriptors):
        beats = request.getfixturevalue("tma").run(copies, descriptors, idle=0.2, stall=0.2).outputs["o"]
        rows = list(map(Request, *(beats[field].tolist() for field in Request._fields)))
        ends = np.flatnonzero(beats["last"]) + 1
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    return {"golden": golden, "rtl": rtl}[request.param]


def gathered(tile):
    return b"".join(
        bytes(before) + MEMORY[address - MEMORY_START :][:read].tobytes() + bytes(after)
        for address, before, read, after, _ in tile
    )


def sliced(tensor, start):
    """The tile by numpy alone: a strided view, with zeros around it, and a slice of that."""
    elements = MEMORY[tensor.base - MEMORY_START :].view(f"u{tensor.element_bytes}")
    view = as_strided(elements, tensor.sizes, (tensor.element_bytes, *tensor.strides))
    margins = [extent + 1 for extent in tensor.box]
    padded = np.pad(view, [(margin, margin) for margin in margins])
    window = tuple(slice(s + m, s + m + extent) for s, m, extent in zip(start, margins, tensor.box, strict=True))
    return padded[window].tobytes(order="F")


def random_placement(rng, box):
    """Strides in any order, overlapping or zero."""
    return {
        "base": MEMORY_START + 16 * int(rng.integers(2**14)),
        "sizes": tuple(int(rng.integers(1, min(256, 2 * extent + 2))) for extent in box),
        "strides": tuple(16 * int(rng.integers(rng.choice([4, 1000]))) for _ in box[1:]),
    }


def random_start(rng, tensor):
    return tuple(
        int(rng.choice([-extent, rng.integers(-extent - 1, 0), rng.integers(size), size], p=[0.04, 0.2, 0.72, 0.04]))
        for size, extent in zip(tensor.sizes, tensor.box, strict=True)
    )


@pytest.mark.parametrize("rank", range(1, 6))
def test_requests_gather_what_numpy_slices(tiles_of, rank):
    rng, descriptors = np.random.default_rng(rank), {}
    for n in range(PARAMETERS.cache_entries + 8):
        box = tuple(rng.integers(1, [257 if rank < 4 else 40, 10, 4, 4, 3][:rank]).tolist())
        descriptors[128 * n] = Descriptor(rank=rank, element_bytes=1 << n % 4, box=box, **random_placement(rng, box))

    copies, expected = [], []
    for address in rng.choice(list(descriptors), 100).tolist():
        tensor = descriptors[address]
        other = replace(tensor, **random_placement(rng, tensor.box))
        # The plain copy comes last, to show that the overrides before it left nothing behind.
        for copy, seen_as in (
            (Copy(address, (0,) * rank, other.base, Shape(other.sizes, other.strides)), other),
            (Copy(address, random_start(rng, tensor), other.base), replace(tensor, base=other.base)),
            (Copy(address, random_start(rng, tensor)), tensor),
        ):
            copies.append(copy)
            expected.append(sliced(seen_as, copy.start))

    assert [gathered(tile) for tile in tiles_of(copies, descriptors)] == expected
    assert {(any(tile), all(tile)) for tile in expected} == {(False, False), (True, False), (True, True)}


def test_each_override_rule_is_enforced_at_its_edge_in_every_dimension(tiles_of):
    sizes, strides, start = (255,) * 5, (2**40 - 16,) * 4, (0,) * 5
    tensor = Descriptor(base=0, rank=5, element_bytes=1, sizes=(1,) * 5, strides=(16,) * 4, box=(1,) * 5)
    descriptors = {rank: replace(tensor, rank=rank) for rank in range(8)}

    def changed(values, position, value):
        return (*values[:position], value, *values[position + 1 :])

    cases = []
    for rank in range(1, 6):
        legal = Copy(rank, start, 4096, Shape(sizes, strides))
        cases += [(legal, TmaError.NONE), (replace(legal, base=None), TmaError.SHAPE_WITHOUT_BASE)]
        cases += [(Copy(rank, start, 4096 + (1 << bit)), TmaError.BASE_MISALIGNED) for bit in range(4)]
        for d in range(5):
            broken = [
                (replace(legal, start=changed(start, d, 1)), TmaError.START_NOT_ZERO),
                (replace(legal, start=changed(start, d, -(2**31))), TmaError.START_NOT_ZERO),
                (replace(legal, shape=Shape(changed(sizes, d, 256), strides)), TmaError.SIZE_TOO_LARGE),
            ]
            if d:
                broken += [
                    (replace(legal, shape=Shape(sizes, changed(strides, d - 1, stride))), error)
                    for stride, error in ((8, TmaError.STRIDE_MISALIGNED), (2**40, TmaError.STRIDE_TOO_LARGE))
                ]
            cases += [(copy, error if d < rank else TmaError.NONE) for copy, error in broken]
    cases += [(Copy(rank), TmaError.BAD_RANK) for rank in (0, 6, 7)]
    cases += [(Copy(5, (1,) * 5, 8, Shape((256,) * 5, (8,) * 4)), TmaError.BASE_MISALIGNED)]

    assert {error for _, error in cases} == set(TmaError)
    expected = [[Request(error=error) if error else Request(4096, read_bytes=1)] for _, error in cases]
    assert tiles_of([copy for copy, _ in cases], descriptors) == expected


def test_far_corners_of_the_largest_tensor(tiles_of):
    stride, far = 2**40 - 16, 2**31 - 1
    tensor = Descriptor(base=32, rank=2, element_bytes=8, sizes=(2**32 - 1,) * 2, strides=(stride,), box=(2, 2))
    assert tiles_of([Copy(0, (far, far)), Copy(0, (-1, -1))], {0: tensor}) == [
        [Request((32 + 8 * far + row * stride) % 2**64, read_bytes=16) for row in (far, far + 1)],
        [Request(fill_before=16), Request(32, fill_before=8, read_bytes=8)],
    ]


@pytest.mark.parametrize(("experts", "fetches"), [(8, 8), (32, 32), (33, 99), (512, 1536)])
def test_three_rounds_miss_once_per_expert_or_at_every_visit(tma, experts, fetches):
    old, new = (tma.visit_experts(experts, 3, 4, override=way) for way in (False, True))
    assert (len(old.handshakes["fetch"]), len(new.handshakes["fetch"])) == (fetches, 1)
    assert np.array_equal(old.outputs["o"]["address"], new.outputs["o"]["address"])
    assert np.ptp(new.handshakes["o"]) + 1 == 3 * experts * 4


@pytest.mark.parametrize("tile_requests", [1, 8, 25, 26, 27, 64])
def test_the_documented_cost_of_misses(tma, tile_requests):
    timing = characterize("tma").blocks["tma"]
    miss_cycles = MEMORY_CYCLES + timing.cycles["miss_penalty"]
    cycles = tma.visit_experts(64, 2, tile_requests, override=False).handshakes
    assert cycles["o"][0] - cycles["i"][0] == timing.latency_cycles + miss_cycles
    per_visit = (cycles["o"][-1] - cycles["o"][64 * tile_requests - 1]) / 64
    assert per_visit == max(tile_requests, (miss_cycles + 2) / PARAMETERS.lookahead)


@pytest.mark.parametrize(
    "settings",
    [
        {"cache_entries": 1, "lookahead": 2, "request_bytes": 16},
        {"cache_entries": 3, "lookahead": 9, "request_bytes": 256},
    ],
    ids=str,
)
def test_other_sizes(settings):
    overrides = {f"tma.{key}": value for key, value in settings.items()}
    result = verify("tma", sim="icarus", test="directed,reset*", overrides=overrides)
    assert (result.passed, [run.failure for run in result.runs if not run.passed]) == (1, [])
