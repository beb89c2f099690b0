"""Telling from names alone which tensors are weights, and which belong to one."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from .layouts import INTEGER_ELEMENTS, LAYOUTS, PRE_QUANT_SCALES, UNUSED

# compressed-tensors keeps a rotation in a module of its own, such as `fc.R4_input`.
_TRANSFORM = re.compile(
    r"rotat|hadamard|transform(?!er)|svdquant|smooth|pre_?(quant_)?scale|_(in|out)put\.weight", re.IGNORECASE
)
_SCALE = re.compile(
    r"scal(e|ing)|zero|a(bs)?max|(?<!de)quant|codebook|bitmask|g_idx|offset|exponent"
    r"|(?<![a-z])(s|sf|zp|inv|scb|lut|perm|meta|alpha|factors?|mins?|max)(?![a-z])",
    re.IGNORECASE,
)

_LONE_SCALE = re.compile(r"(?<!up|wn)scal(e|ing)|zero_?point|a(bs)?max|(?<![a-z])(s|sf)(?![a-z])", re.IGNORECASE)
"""Narrower than `_SCALE`, because it is tried on whole names that belong to no weight."""
_OF_ACTIVATIONS = ("input_", "output_", "activation_", "k_", "v_", "kv_")


def _pattern(template: str) -> re.Pattern[str]:
    pattern = template.replace(".", r"\.").format(m=r"(?P<m>(?:.*\.)?)", p=r"(?P<p>[^.]+)")
    return re.compile(pattern, re.DOTALL)


_RENAMED = [_pattern(each) for each in sorted({INTEGER_ELEMENTS, *(x.elements for x in LAYOUTS)} - {"{m}{p}"})]


def natural_name(stored: str) -> str:
    """The name that a weight had before it was quantised, such as `fc.weight` for `fc.weight_packed`."""
    for pattern in _RENAMED:
        if found := pattern.fullmatch(stored):
            return found["m"] + found.groupdict().get("p", "weight")
    return stored


def spelt(template: str | None, natural: str) -> str | None:
    """A name of the table of layouts, for this weight."""
    module, dot, parameter = natural.rpartition(".")
    if template is None or ("{p}" not in template and parameter != "weight"):
        return None
    return template.format(m=module + dot, p=parameter)


@dataclass
class Beside:
    """The tensors that belong to one weight."""

    scales: list[str] = field(default_factory=list)
    """Whatever looks as if the weight's values depend on it: scales, zero points, tables, orders of columns."""
    pre_quant_scales: list[str] = field(default_factory=list)
    transforms: list[str] = field(default_factory=list)
    """Rotations and the like, which change the product even of a weight that is not quantised."""
    unused: list[str] = field(default_factory=list)
    ownerless: list[str] = field(default_factory=list)
    """Scales in its module that bear no weight's name, such as `scale_b` beside `b`."""


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._stored: dict[str, list[str]] = {}
        for name in names:
            self._stored.setdefault(natural_name(name), []).append(name)
        self._beside: dict[str, Beside] = {}
        self._parts: set[str] = set()
        """The tensors that are no weights."""
        self._ownerless: dict[str, list[str]] = {}
        """What looks like a scale and bears no weight's name, by module."""
        # An owner has fewer words than its parts, or as many and ends in `weight`, so owners are settled first.
        for name in sorted(self._stored, key=lambda name: (len(re.findall("[._]", name)), not name.endswith("weight"))):
            self._place(name)

    def _place(self, name: str) -> None:
        for owner, rest in _possible_owners(name):
            if owner == name or owner not in self._stored or owner in self._parts:
                continue
            beside = self._beside.setdefault(owner, Beside())
            if rest in PRE_QUANT_SCALES:
                beside.pre_quant_scales += self._stored[name]
            elif rest in UNUSED:
                beside.unused += self._stored[name]
            elif _TRANSFORM.search(rest):
                beside.transforms += self._stored[name]
            elif rest.startswith(_OF_ACTIVATIONS):
                beside.unused += self._stored[name]
            elif _SCALE.search(rest):
                beside.scales += self._stored[name]
            else:  # such as `w_2` beside `w`, which may be a weight itself
                if owner.endswith("weight") and "." not in rest:
                    beside.unused += self._stored[name]
                return
            self._parts.add(name)
            return
        module, _, last = name.rpartition(".")
        if last not in UNUSED and re.search("scale|zero_?point", last, re.IGNORECASE):
            self._ownerless.setdefault(module, []).extend(self._stored[name])

    def weights(self, among: Iterable[str]) -> list[str]:
        """Each by its natural name, unless two have the same."""
        names = ((name, natural_name(name)) for name in among)
        return sorted(n if len(self._stored[n]) == 1 else name for name, n in names if n not in self._parts)

    def stored(self, natural: str) -> list[str]:
        return self._stored.get(natural, [])

    def beside(self, stored: str) -> Beside:
        natural = natural_name(stored)
        beside = self._beside.get(natural, Beside())
        ownerless = [name for name in self._ownerless.get(natural.rpartition(".")[0], []) if name != stored]
        return replace(beside, ownerless=ownerless)

    def stray_scales(self) -> list[str]:
        """What looks like a scale anywhere, and belongs to no weight. A norm's own parameter may be called `scale`."""
        names = (name for name in self._stored if name not in self._parts and "norm" not in name.lower())
        return [name for name in names if _LONE_SCALE.search(name) and name.rpartition(".")[2] not in UNUSED]


def _possible_owners(name: str) -> Iterator[tuple[str, str]]:
    """The weights that a tensor could belong to, the closest first, each with the rest of the tensor's name."""
    for cut in range(len(name) - 1, 0, -1):
        if name[cut] in "._":
            stem, rest = name[:cut], name[cut + 1 :]
            yield stem, rest
            module, dot, parameter = stem.rpartition(".")
            if parameter.startswith("_"):  # torchao's `fc._weight_scale`
                yield module + dot + parameter[1:], rest
            yield f"{stem}{name[cut]}weight", rest
    yield "weight", name
