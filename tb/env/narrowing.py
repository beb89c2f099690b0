"""A bench that can keep to what a user's design supports, and judge it by another arithmetic than NVIDIA's."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...common.errors import InputError, unknown_name
from ...common.formats import Format
from ..sim.payload import Beat
from .bench import Bench, Covers
from .sizes import Settings
from .support import SPECIALS, Support, redrawn
from .value_classes import value_classes

_CHOICE_KEYS = ("formats", "result_formats", "scale_formats", "modes")
_RESULT_WORDS = {
    "nan": ", and operands that would give one",
    "infinity": ", and operands that could overflow",
    "subnormal": ", and operands that would underflow",
}
_SPECIAL_WORDS = {"nan": "NaNs", "infinity": "infinities", "subnormal": "subnormals"}


@dataclass(frozen=True, kw_only=True)
class Contract:
    """What a design promises. At most one of the last three takes the golden model's place."""

    support: Support = field(default_factory=Support)
    arithmetic: Mapping[str, Any] = field(default_factory=dict)
    """The keys of an `OwnProfile` that differ from the build's."""
    error_bound: float | Mapping[str, float] | None = None
    """It may differ by the result's format."""
    reference: Callable[..., int] | None = None
    """The user's own model. It takes those of the bench's `reference_arguments` that it wants."""

    def bound_for(self, result: Format) -> float | None:
        return self.error_bound[result.name] if isinstance(self.error_bound, Mapping) else self.error_bound


class Selector(NamedTuple):
    """An input field that picks one of `names`. The key of `Support` that narrows it is `key`."""

    key: str
    names: Sequence[str]


class Feature(NamedTuple):
    """Something that a design may lack, with the fields that it then needs no ports for."""

    left_out: str
    fields: tuple[str, ...]


class NarrowableBench(Bench):
    contract = Contract()
    features: ClassVar[Mapping[str, Feature]] = {}
    result_field: ClassVar[str | None] = None
    """The rounded output. Without one, the arithmetic cannot be another."""
    reference_arguments: ClassVar[tuple[str, ...]] = ()
    takes_own_profile: ClassVar[bool] = False
    usual_builds: ClassVar[Sequence[Settings]] = ()
    """The builds among which `port-map` looks for one that fits a design's ports, the likeliest first."""

    def selectors(self) -> dict[str, Selector]:
        return {}

    @abstractmethod
    def operand_formats(self) -> dict[str, list[Format]]:
        """The input fields that hold numbers, each with those of its formats that the design supports."""

    @abstractmethod
    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        """The codes in those fields of one beat."""

    def result_formats(self) -> list[Format]:
        return []

    def has_bin(self, point: str, name: str) -> bool:
        """Whether a bin of `covers` is within what the design supports."""
        return True

    @property
    def support(self) -> Support:
        return self.contract.support

    def under(self, contract: Contract) -> Self:
        bench = copy(self)
        bench.contract = contract
        bench._check_support()
        bench._check_arithmetic()
        return bench

    def chosen(self, selector: str) -> list[int]:
        """The values that a selector takes."""
        key, names = self.selectors()[selector]
        listed = getattr(self.support, key)
        return [index for index, name in enumerate(names) if listed is None or name in listed]

    def chosen_names(self, selector: str) -> list[str]:
        return [self.selectors()[selector].names[index] for index in self.chosen(selector)]

    def lacks(self, feature: str) -> bool:
        return feature in self.support.lacks

    def used_bits(self) -> dict[str, int]:
        """For each field, in or out, of which the design needs only the low bits of each element, or none."""
        used = {name: 0 for name in self.selectors() if len(self.chosen(name)) == 1}
        return used | {name: 0 for feature in self.support.lacks for name in self.features[feature].fields}

    def confined(self, rng: np.random.Generator, name: str, codes: np.ndarray, fmt: Format) -> np.ndarray:
        """The codes for an input field, with any that the design does not support replaced."""
        if not self.support.narrows_values:
            return codes
        return redrawn(rng, codes, self.allows(name, codes, fmt), self.candidates(name, fmt), fmt)

    def allows(self, name: str, codes: np.ndarray, fmt: Format) -> np.ndarray:
        return self.support.allows(name, codes, fmt)

    def candidates(self, name: str, fmt: Format) -> np.ndarray:
        """Finite codes that the field may hold, in the order of their values."""
        known = vars(self).setdefault("_candidates", {})
        if (name, fmt) not in known:
            codes = self.support.candidates(name, fmt)
            known[name, fmt] = codes[self.allows(name, codes, fmt)]
        return known[name, fmt]

    def __getstate__(self) -> dict[str, Any]:
        """The candidates are large, and follow from the rest."""
        return {key: value for key, value in vars(self).items() if key != "_candidates"}

    def allowed_codes(self, name: str, fmt: Format) -> np.ndarray:
        """The candidates, and the special values that the field may hold."""
        sign = 1 << fmt.bits - 1
        specials = np.array([fmt.nan_code, fmt.infinity_code, fmt.infinity_code | sign])
        return np.append(self.candidates(name, fmt), specials[self.allows(name, specials, fmt)])

    def allows_class(self, name: str, kind: str) -> bool:
        """Whether the field may hold a value of a kind, such as `nan` or `negative`, in any of its formats."""
        return any(kind in value_classes(self.allowed_codes(name, fmt), fmt) for fmt in self.operand_formats()[name])

    def narrowed(self, covers: Covers) -> Covers:
        if self.support == Support():
            return covers
        kept = [replace(each, bins=[name for name in each.bins if self.has_bin(each.name, name)]) for each in covers]
        return [each for each in kept if each.bins]

    def not_tested(self) -> list[str]:
        """What a pass says nothing of."""
        support, missing = self.support, {}
        for key, names in self.selectors().values():
            listed = getattr(support, key)
            missing[key] = [*missing.get(key, []), *(name for name in names if listed and name not in listed)]
        lines = [
            f"the {(key if len(set(names)) > 1 else key[:-1]).replace('_', ' ')} {_listed(names)}"
            for key, names in missing.items()
            if names
        ]
        if not support.mixed_formats and len(self.chosen("a_format")) > 1:
            lines.append("A and B in different formats")
        operands = list(self.operand_formats())
        for special in SPECIALS:
            if fields := [name for name in operands if not support.takes(special, name)]:
                where = "" if fields == operands else f" in {_listed(fields)}"
                results = _RESULT_WORDS[special] if self.result_field and not support.takes(special) else ""
                lines.append(f"{_SPECIAL_WORDS[special]}{where}{results}")
        lines += [f"{name} outside {low:g} to {high:g}" for name, (low, high) in support.ranges.items()]
        if flushed := [name for name in (*operands, self.result_field) if name and support.flushes(name)]:
            lines.append(f"the values of subnormals in {_listed(flushed)}, which count as zero")
        return lines + [self.features[name].left_out for name in dict.fromkeys(support.lacks)]

    def _check_support(self) -> None:
        support, selectors = self.support, self.selectors()
        for key in _CHOICE_KEYS:
            if (listed := getattr(support, key)) is None:
                continue
            known = list(dict.fromkeys(name for each in selectors.values() if each.key == key for name in each.names))
            if not known:
                raise InputError(f"supports.{key} has no meaning for {self.name}")
            if not listed:
                raise InputError(f"supports.{key} is empty; choose from {', '.join(known)}")
            _require_known(f"supports.{key}: this build of {self.name} has no", listed, known)
        if not support.mixed_formats and "b_format" not in selectors:
            raise InputError(f"supports.mixed_formats has no meaning for this build of {self.name}")
        _require_known(f"supports.lacks: {self.name} cannot do without", support.lacks, self.features)
        operands = self.operand_formats()
        _require_known(f"supports.ranges: {self.name} has no operand", support.ranges, operands)
        if support.flush_to_zero and not self.result_field:
            raise InputError(f"supports.flush_to_zero has no meaning for {self.name}")
        if not isinstance(support.flush_to_zero, bool):
            fields = [*operands, *filter(None, [self.result_field])]
            _require_known(f"supports.flush_to_zero: {self.name} has no field", support.flush_to_zero, fields)
        for name, fmt in _pairs(operands) if support.narrows_values else ():
            if not len(self.candidates(name, fmt)):
                raise InputError(f"supports leaves no {fmt.name} value for {name}")

    def _check_arithmetic(self) -> None:
        contract = self.contract
        if contract.arithmetic and not self.takes_own_profile:
            raise InputError(f"[arithmetic] describes a dot product, and has no meaning for {self.name}")
        if (contract.error_bound is not None or contract.reference) and not self.result_field:
            raise InputError(f"{self.name} takes neither an error bound nor a reference model")
        if isinstance(contract.error_bound, Mapping):
            names = [fmt.name for fmt in self.result_formats()]
            for name in contract.error_bound.keys() - names:
                raise InputError(f"check.error_bound: {unknown_name('result format', name, names)}")
            for name in sorted(names - contract.error_bound.keys()):
                raise InputError(f"check.error_bound has no bound for {name} results")


def _pairs(operands: Mapping[str, list[Format]]) -> Iterator[tuple[str, Format]]:
    return ((name, fmt) for name, formats in operands.items() for fmt in formats)


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def _require_known(refusal: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            choices = f"; choose from {', '.join(known)}" if known else ""
            raise InputError(f"{refusal} {name!r:.60}{choices}")


def not_tested(bench: Bench) -> list[str]:
    return bench.not_tested() if isinstance(bench, NarrowableBench) else []


def used_bits(bench: Bench) -> dict[str, int]:
    return bench.used_bits() if isinstance(bench, NarrowableBench) else {}
