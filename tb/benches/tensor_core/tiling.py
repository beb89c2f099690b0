"""A matrix product as the beats of a tensor core, and its tiles as a matrix again.

This is the job of a GPU's instruction stream: it only orders and slices. All arithmetic is the core's.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, prod

import numpy as np

from ....common.formats import LUT_TILE_K, LUT_TILE_ROWS
from ....common.parameters.matrix import TensorCoreParameters
from ....common.profiles import Arithmetic, Mode
from ....golden.lut import LutOperand
from ....golden.operands import Operand, pad_last_axis
from ....golden.tensor_core import Product
from ....rtl.tensor_core.cell import accumulator_slots
from ....rtl.tensor_core.lut_decoder import columns_per_table, tables_along
from ...sim.payload import Beats

_BEATS_PER_CHUNK = 4096
_VALID_NIBBLE = 0x4


def mode_fields(arithmetic: Arithmetic, mode: Mode) -> dict[str, int]:
    return {
        "a_format": arithmetic.formats.index(mode.a),
        "b_format": arithmetic.formats.index(mode.b),
        "scale_format": arithmetic.scale_formats.index(mode.scale),
        "result_format": arithmetic.result_formats.index(mode.result),
    }


def mode_of(arithmetic: Arithmetic, beat: dict) -> Mode:
    return Mode(
        arithmetic.formats[beat.get("a_format", 0)],
        arithmetic.formats[beat.get("b_format", 0)],
        arithmetic.scale_formats[beat.get("scale_format", 0)],
        arithmetic.result_formats[beat.get("result_format", 0)],
        arithmetic.looks_up_b,
    )


def k_steps(product: Product, k: int) -> Iterator[Product]:
    """The product cut into instructions of `k` stored elements. Each keeps the whole product's C."""
    spread = 2 if product.sparse else 1

    def cut(x: Operand, start: int, spread: int) -> Operand:
        def part(array: np.ndarray | None, elements_each: float) -> np.ndarray | None:
            return None if array is None else array[..., int(start / elements_each) : ceil((start + k) / elements_each)]

        return replace(
            x,
            codes=part(x.codes, 1 / spread),
            scales=part(x.scales, x.scale_format.elements_per_scale if x.scale_format else 1),
            metadata=part(x.metadata, 1 if x.metadata is None else x.k / x.metadata.shape[-1]),
        )

    for start in range(0, product.a.k, k):
        b, lut = cut(product.b, start, spread), product.lut
        if lut:
            tables = lut.tables[..., start // LUT_TILE_K : tables_along(start + k), :]
            lut = LutOperand(lut.indices[..., start : start + k], tables, b.scales)
        yield replace(product, a=cut(product.a, start, 1), b=b, lut=lut)


def group_sizes(tiles: int, slots: int) -> list[int]:
    """Tiles run in groups that take turns. Even groups avoid a last one too small to fill the accumulator loop."""
    groups = ceil(tiles / slots)
    return [tiles // groups + (n < tiles % groups) for n in range(groups)]


class Tiling:
    """The tiles of a product [jobs, M, K] x [jobs, N, K]. Edges are padded with zeros, which `assemble` cuts off."""

    def __init__(self, product: Product, core: TensorCoreParameters, slots: int | None = None) -> None:
        self.core, self.slots = core, slots or accumulator_slots(core.datapath)
        self.product = product.padded(core.datapath)
        jobs, m, n = product.c.shape
        self.grid = (jobs, ceil(m / core.rows), ceil(n / core.cols))
        self.tiles = prod(self.grid)
        self.steps = self.product.a.k // core.datapath.k

    def chunks(self) -> Iterator[Beats]:
        core, (jobs, tile_rows, tile_cols) = self.core, self.grid
        a, b, c = self.product.a, self.product.b, self.product.c
        of_a = {"a": a.codes, "scales_a": a.scales, "metadata": a.metadata}
        of_b = {"b": b.codes, "scales_b": b.scales}
        of_a = {name: self._cut(name, x, tile_rows, core.rows) for name, x in of_a.items() if x is not None}
        of_b = {name: self._cut(name, x, tile_cols, core.cols) for name, x in of_b.items() if x is not None}
        if self.product.lut:
            of_b |= self._cut_lut(self.product.lut)
        c = np.pad(c, ((0, 0), (0, -c.shape[1] % core.rows), (0, -c.shape[2] % core.cols)))
        c = c.reshape(jobs, tile_rows, core.rows, tile_cols, core.cols)
        constants = mode_fields(core.datapath.arithmetic, self.product.mode)

        for tile, step, slot in self._schedule():
            job, row, col = np.unravel_index(tile, self.grid)
            yield (
                {name: np.full(len(tile), value, np.uint8) for name, value in constants.items()}
                | {name: np.zeros((len(tile), 1, 1), np.uint8) for name in ("scales_a", "scales_b")}
                | {name: array[job, row, :, step] for name, array in of_a.items()}
                | {name: array[job, col, :, step] for name, array in of_b.items()}
                | {"c": c[job, row, :, col], "id": slot, "last": step == self.steps - 1}
            )

    def _cut(self, name: str, array: np.ndarray, tiles: int, rows: int) -> np.ndarray:
        """Pad and reshape an operand to [jobs, tiles, rows, steps, what one step takes]."""
        fill = _VALID_NIBBLE if name == "metadata" else 0
        array = np.pad(array, ((0, 0), (0, tiles * rows - array.shape[1]), (0, 0)), constant_values=fill)
        array = array.reshape(len(array), tiles, rows, self.steps, -1)
        return pad_last_axis(array, self.core.datapath.scales) if name.startswith("scales") else array

    def _cut_lut(self, lut: LutOperand) -> dict[str, np.ndarray]:
        """The indices and the tables, each cut as an operand is."""
        k, cols, tiles = self.product.b.k, self.core.cols, self.grid[2]
        # A table may have no zero, and may have a NaN. Repeating a row's last weight adds nothing beside A's zeros.
        indices = np.pad(lut.indices, ((0, 0), (0, 0), (0, k - lut.indices.shape[-1])), mode="edge")
        tables = np.pad(lut.tables, ((0, 0), (0, 0), (0, tables_along(k) - lut.tables.shape[2]), (0, 0)))
        tables = tables[:, :, np.arange(0, k, min(self.core.k, LUT_TILE_K)) // LUT_TILE_K]
        sharing = columns_per_table(cols)
        tables = tables[:, np.arange(0, self.product.b.rows, sharing) // LUT_TILE_ROWS]
        tables = self._cut("tables", tables.reshape(*tables.shape[:2], -1), tiles, cols // sharing)
        by_table = (*tables.shape[:-1], tables_along(self.core.k), -1)
        return {"b": self._cut("b", indices, tiles, cols), "tables": tables.reshape(by_table)}

    def _schedule(self) -> Iterator[np.ndarray]:
        """The tile, K step and id of each beat, a chunk at a time."""
        pending, beats, first = [], 0, 0
        for size in group_sizes(self.tiles, self.slots):
            step, slot = np.divmod(np.arange(self.steps * size), size)
            pending.append(np.stack([first + slot, step, slot]))
            beats, first = beats + len(step), first + size
            if beats >= _BEATS_PER_CHUNK or first == self.tiles:
                yield np.concatenate(pending, axis=1)
                pending, beats = [], 0

    def assemble(self, tiles: np.ndarray) -> np.ndarray:
        """D [jobs, M, N] from the output beats' `d`."""
        jobs, m, n = self.product.c.shape
        d = tiles.reshape(*self.grid, self.core.rows, self.core.cols).swapaxes(2, 3)
        return d.reshape(jobs, self.grid[1] * self.core.rows, -1)[:, :m, :n].astype(self.product.c.dtype)

    def cycles(self, latency_cycles: int, loop_cycles: int) -> int:
        """The cycles from the first beat in to the last tile out.

        cycles = latency + sum over the groups of ((steps - 1) x max(size, loop) + size)

        A group has `size` tiles of `steps` beats each, and a tile's next step waits `loop` cycles for its accumulator.
        """
        sizes = group_sizes(self.tiles, self.slots)
        return sum((self.steps - 1) * max(size, loop_cycles) + size for size in sizes) + latency_cycles
