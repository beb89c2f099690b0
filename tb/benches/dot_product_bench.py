"""What the benches of the cell and of the tensor core share: products that a design supports, and their results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...common.errors import InputError
from ...common.formats import Format
from ...common.profiles import FP4_GROUP, Arithmetic, Datapath, Mode
from ...golden.exact_sum import exact_sums
from ...golden.tensor_core import Product
from ..env.narrowing import Feature, NarrowableBench, Selector
from ..env.support import Support, is_subnormal, largest_value
from ..env.value_classes import VALUE_CLASSES
from ..sim.payload import Beat
from .dot_product_results import expected_result, with_each
from .matrix_stimulus import directed_products, modes, random_product
from .matrix_workload import usual_product
from .tensor_core.tiling import mode_fields, mode_of

NO_C = Feature("a c other than zero", ("c",))
_MOST_DRAWS = 200
_MARGIN = 2
"""Another order of rounding may cross a limit of the range that the exact sum is this near to."""


class DotProductBench(NarrowableBench):
    result_field = "d"
    takes_own_profile = True
    reference_arguments = (
        "a", "b", "c", "scales_a", "scales_b", "a_format", "b_format", "scale_format", "result_format",
    )  # fmt: skip
    energy_operands: ClassVar[tuple[str, ...] | None] = ("A", "B")
    rounds_floats = True

    @property
    def datapath(self) -> Datapath:
        return self.parameters.datapath

    def selectors(self) -> dict[str, Selector]:
        arithmetic = self.datapath.arithmetic
        selectors = {
            "a_format": Selector("formats", [fmt.name for fmt in arithmetic.formats]),
            "scale_format": Selector("scale_formats", [f.name if f else "none" for f in arithmetic.scale_formats]),
            "result_format": Selector("result_formats", [fmt.name for fmt in arithmetic.result_formats]),
        }
        return selectors if arithmetic.looks_up_b else selectors | {"b_format": selectors["a_format"]}

    def supported_modes(self) -> list[Mode]:
        arithmetic = self.datapath.arithmetic
        if self.support == Support():
            return modes(arithmetic)
        chosen = {name: self.chosen(name) for name in self.selectors()}
        return [
            mode
            for mode in modes(arithmetic)
            if all(mode_fields(arithmetic, mode)[name] in values for name, values in chosen.items())
            and (self.support.mixed_formats or mode.a == mode.b)
        ]

    def _formats(self, part: str) -> list[Any]:
        return list(dict.fromkeys(getattr(mode, part) for mode in self.supported_modes()))

    def operand_formats(self) -> dict[str, list[Format]]:
        formats = {"a": self._formats("a"), "b": self._formats("b")}
        if scales := [fmt for fmt in self._formats("scale") if fmt]:
            formats |= {"scales_a": scales, "scales_b": scales}
        return formats if self.lacks("c") else formats | {"c": self.result_formats()}

    def result_formats(self) -> list[Format]:
        return self._formats("result")

    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        mode = mode_of(self.datapath.arithmetic, beat)
        formats = {"a": mode.a, "tables" if mode.lut else "b": mode.b, "c": mode.result}
        formats |= {"scales_a": mode.scale, "scales_b": mode.scale} if mode.scale else {}
        return {name: (np.asarray(beat[name]), fmt) for name, fmt in formats.items()}

    def used_bits(self) -> dict[str, int]:
        operands = self.operand_formats()
        used = {name: max(fmt.bits for fmt in operands[name]) for name in ("a", "b")}
        if self.datapath.arithmetic.looks_up_b:
            del used["b"]
        used |= dict.fromkeys("cd", max(fmt.bits for fmt in self.result_formats()))
        if "scales_a" not in operands:
            used |= {"scales_a": 0, "scales_b": 0}
        if not self.support.mixed_formats:
            used["b_format"] = 0
        return used | super().used_bits()

    def _check_arithmetic(self) -> None:
        super()._check_arithmetic()
        block_k, is_fp4 = self.contract.arithmetic.get("block_k"), self.datapath.arithmetic.family == "fp4"
        if block_k and block_k > self.datapath.k:
            raise InputError(f"arithmetic.block_k is {block_k}, but this build's K is only {self.datapath.k}")
        if block_k and is_fp4 and block_k % FP4_GROUP:
            raise InputError(f"arithmetic.block_k must be a multiple of {FP4_GROUP} in FP4, not {block_k}")
        self.product(np.random.default_rng(0), (1, 1, self.datapath.k))

    def product(
        self, rng: np.random.Generator, shape: tuple[int, int, int], *, sparse: bool = False, flavour: str | None = None
    ) -> Product:
        """A random product of the shape (M, N, stored K), whose operands and results the design supports."""
        choices = self.supported_modes()
        for attempt in range(_MOST_DRAWS):
            mode = choices[rng.integers(len(choices))]
            # A large product seldom has every result in a narrow range, unless its values are everyday ones.
            taste = flavour or (None if attempt < _MOST_DRAWS // 2 else "typical")
            drawn = random_product(rng, self.datapath, shape, sparse=sparse, mode=mode, flavour=taste)
            drawn = self._confined_product(rng, drawn)
            if self.support.special_values is None or self._results_are_supported(drawn).all():
                return drawn
        raise InputError("supports leaves hardly any product whose result is among its special_values; widen it")

    def _supported_arithmetic(self) -> Arithmetic:
        return replace(
            self.datapath.arithmetic,
            formats=tuple(self._formats("a")),
            scale_formats=tuple(self._formats("scale")),
            result_formats=tuple(self.result_formats()),
        )

    def usual_product(self, a: np.ndarray, b: np.ndarray, *, sparse: bool = False) -> Product:
        product = usual_product(a, b, self.datapath, sparse=sparse, among=self._supported_arithmetic())
        return self._confined_product(np.random.default_rng(0), product)

    def corner_products(self, m: int, n: int, *, sparse: bool = False) -> Iterator[Product]:
        rng, datapath = np.random.default_rng(0), replace(self.datapath, arithmetic=self._supported_arithmetic())
        corners = directed_products(datapath, m, n, sparse=sparse)
        kept = [self._confined_product(rng, product) for product in corners]
        if self.support.special_values is not None:
            kept = [product for product in kept if self._results_are_supported(product).all()]
        yield from kept or [self.product(rng, (m, n, self.datapath.k), sparse=sparse)]

    def _confined_product(self, rng: np.random.Generator, product: Product) -> Product:
        if self.lacks("c"):
            product = replace(product, c=np.zeros_like(product.c))
        if not self.support.narrows_values:
            return product
        kept = ("c",) if self.lacks("c") else ()
        return with_each(product, lambda name, x, fmt: x if name in kept else self.confined(rng, name, x, fmt))

    def _results_are_supported(self, product: Product) -> np.ndarray:
        support, fmt = self.support, product.mode.result
        exact = exact_sums(with_each(product, support.flushed), self.datapath)
        may_rise, may_fall = (side > largest_value(fmt) / _MARGIN for side in (exact.positive, exact.negative))
        supported = np.ones(product.c.shape, bool)
        if not support.takes("nan"):
            supported &= ~exact.nan & ~(may_rise & may_fall)
        if not support.takes("infinity"):
            supported &= ~may_rise & ~may_fall
        if not support.takes("subnormal", "d"):
            supported &= ~is_subnormal(exact.finite_part / _MARGIN, fmt)
        return supported

    def comparable(self, product: Product, d: np.ndarray) -> np.ndarray:
        """The outputs that the design must give as the GPU did: it supports all their numbers, and flushes none."""

        def is_plain(name: str, codes: np.ndarray | None, fmt: Format | None) -> np.ndarray:
            if codes is None or fmt is None:
                return np.ones(1, bool)
            return self.support.allows(name, codes, fmt) & (self.support.flushed(name, codes, fmt) == codes)

        rows, columns = (
            is_plain(side, x.codes, x.format).all(-1) & is_plain(f"scales_{side}", x.scales, x.scale_format).all(-1)
            for side, x in (("a", product.a), ("b", product.b))
        )
        result = product.mode.result
        of_c = product.c == 0 if self.lacks("c") else is_plain("c", product.c, result)
        return np.expand_dims(rows, -1) & np.expand_dims(columns, -2) & of_c & is_plain("d", d, result)

    def expected(self, product: Product) -> Beat:
        return expected_result(product, self.datapath, self.contract)

    def has_bin(self, point: str, name: str) -> bool:
        if point in self.selectors():
            return name.lower() in self.chosen_names(point)
        if name not in VALUE_CLASSES:
            return True
        field = {"entry": "b", "d": "c"}.get(point, point)
        # A rare kind of result is sure to come only from a c of that kind.
        everyday = ("zero", "positive", "negative") if point == "d" else ("zero",)
        if field not in self.operand_formats():
            return name in everyday
        if point == "d" and name == "subnormal" and (self.support.flushes("c") or self.support.flushes("d")):
            return False
        return self.allows_class(field, name)
