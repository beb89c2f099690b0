"""The library that is used when the user has none: a logical-effort model, with constants fitted to ASAP7."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ....common.files import read_json_object
from .cells import Arc, Cell, ClockedCell, Library, Pin, Table

FITTED_FILE = Path(__file__).with_name("generic_fit.json")
"""benchmarks/fit_generic_library.py writes it."""

_SLEWS_PS = (5.0, 40.0, 320.0)
_LOADS_FF = (0.25, 4.0, 64.0)


@dataclass(frozen=True)
class Shape:
    """A cell as a textbook draws it. Sizes are in units of the smallest inverter's transistors."""

    function: str
    transistors: int
    stack: int
    """The most transistors in series on the way to the output."""
    drive: float
    """The size of the output stage, less what its stack costs."""
    input_size: float = 1
    inner_stages: int = 0
    """The stages before the last."""
    sense: str = "negative_unate"

    @property
    def pins(self) -> list[str]:
        return sorted(set(filter(str.isalpha, self.function)))

    def terms(self, figure: str, slew_ps: float = 0, load_ff: float = 0) -> dict[str, float]:
        """A figure is the sum of these, each times its fitted constant."""
        return {
            "area_um2": {"edge": 1, "transistor": self.transistors},
            "leakage_nw": {"drive": self.drive, "inner_stage": self.inner_stages},
            "input_ff": {"pin": 1, "size": self.input_size},
            "energy_fj": {"transistor": self.transistors, "inner_stage": self.inner_stages * self.drive},
            "delay_ps": {
                "stack": self.stack,
                "inner_stage": self.inner_stages,
                "load": load_ff / self.drive,
                "slew": slew_ps,
            },
            "slew_ps": {"stack": self.stack, "load": load_ff / self.drive, "slew": slew_ps * (not self.inner_stages)},
        }[figure]


def _buffered(function: str, transistors: int, stack: int, drive: int = 1) -> Shape:
    return Shape(function, transistors + 2 * drive, stack, drive, inner_stages=1, sense="positive_unate")


SHAPES = {
    **{f"INV_X{size}": Shape("!A", 2 * size, 1, size, size) for size in (1, 2, 4, 8)},
    **{f"BUF_X{size}": _buffered("A", 2, 1, size) for size in (2, 4, 8)},
    **{f"NAND{n}": Shape(f"!({'&'.join('ABCD'[:n])})", 2 * n, n, 1 / n) for n in (2, 3, 4)},
    **{f"NOR{n}": Shape(f"!({'|'.join('ABCD'[:n])})", 2 * n, n, 1 / n) for n in (2, 3, 4)},
    **{f"AND{n}": _buffered("&".join("ABCD"[:n]), 2 * n, n, 2 if n == 2 else 1) for n in (2, 3, 4)},
    **{f"OR{n}": _buffered("|".join("ABCD"[:n]), 2 * n, n, 2 if n == 2 else 1) for n in (2, 3, 4)},
    "NAND2_X2": Shape("!(A&B)", 8, 2, 1, 2),
    "NOR2_X2": Shape("!(A|B)", 8, 2, 1, 2),
    "AOI21": Shape("!((A&B)|C)", 6, 2, 1 / 2),
    "OAI21": Shape("!((A|B)&C)", 6, 2, 1 / 2),
    "AOI22": Shape("!((A&B)|(C&D))", 8, 2, 1 / 2),
    "OAI22": Shape("!((A|B)&(C|D))", 8, 2, 1 / 2),
    "AO21": _buffered("(A&B)|C", 6, 2),
    "MAJI": Shape("!((A&B)|(C&(A|B)))", 10, 2, 1 / 2, 5 / 3),
    "XOR2": Shape("(A&!B)|(!A&B)", 12, 2, 1 / 2, 2, sense="non_unate"),
    "XNOR2": Shape("(A&B)|(!A&!B)", 12, 2, 1 / 2, 2, sense="non_unate"),
}

Fitted = dict[str, dict[str, float]]


@cache
def generic_library() -> Library:
    return library_of(read_json_object(FITTED_FILE))


def library_of(fitted: Fitted) -> Library:
    gates = {name: _gate(name, shape, fitted) for name, shape in SHAPES.items()}
    return Library(
        name="generic",
        voltage_v=fitted["supply"]["voltage_v"],
        gates=tuple(gates.values()),
        inverter=gates["INV_X1"],
        buffer=gates["BUF_X2"],
        flip_flop=_clocked("DFF", "D", "QN", "IQN", fitted["flip_flop"], fitted),
        clock_gate=_clocked("CLOCK_GATE", "EN", "GCK", "CK & IQ", fitted["clock_gate"], fitted),
    )


def _figure(shape: Shape, figure: str, fitted: Fitted, slew_ps: float = 0, load_ff: float = 0) -> float:
    return sum(fitted[figure][term] * size for term, size in shape.terms(figure, slew_ps, load_ff).items())


def _timing(shape: Shape, fitted: Fitted, more_ps: float = 0) -> dict[str, Table]:
    def table(figure: str, offset_ps: float) -> Table:
        rows = ((offset_ps + _figure(shape, figure, fitted, slew, load) for load in _LOADS_FF) for slew in _SLEWS_PS)
        return Table(_SLEWS_PS, _LOADS_FF, tuple(map(tuple, rows)))

    delay, slew = table("delay_ps", more_ps), table("slew_ps", 0)
    return {"cell_rise": delay, "cell_fall": delay, "rise_transition": slew, "fall_transition": slew}


def _gate(name: str, shape: Shape, fitted: Fitted) -> Cell:
    return Cell(
        name=name,
        area_um2=_figure(shape, "area_um2", fitted),
        leakage_nw=_figure(shape, "leakage_nw", fitted),
        inputs=tuple(Pin(pin, _figure(shape, "input_ff", fitted)) for pin in shape.pins),
        outputs=(Pin("Y", energies_fj=(Table.constant(_figure(shape, "energy_fj", fitted)),)),),
        function=shape.function,
        arcs=tuple(Arc(pin, shape.sense, _timing(shape, fitted)) for pin in shape.pins),
    )


def _clocked(name: str, data: str, output: str, function: str, own: dict[str, float], fitted: Fitted) -> ClockedCell:
    """Its output is an inverter, `delay_ps` after the clock."""
    return ClockedCell(
        name=name,
        area_um2=own["area_um2"],
        leakage_nw=own["leakage_nw"],
        inputs=(
            Pin("CK", own["clock_ff"], (Table.constant(own["clock_fj"]),)),
            Pin(data, own["data_ff"], (Table.constant(own["data_fj"]),)),
        ),
        outputs=(Pin(output, energies_fj=(Table.constant(own["output_fj"]),)),),
        function=function,
        arcs=(Arc("CK", "non_unate", _timing(SHAPES["INV_X1"], fitted, own["delay_ps"])),),
        clock="CK",
        data=data,
        next_state=data,
        setup_ps=Table.constant(own["setup_ps"]),
    )
