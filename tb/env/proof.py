"""How a proof is written: a harness around a part, with assumptions, assertions and covers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from amaranth.hdl import Instance, ResetSignal, Value

from ...rtl.toolkit.pipeline import new_signal


@dataclass(frozen=True)
class Proof:
    """One formal proof about a block, which `prove` runs."""

    name: str
    harness: Callable[[Any, "Properties"], None]
    """Adds the part and its properties to the module that it is given."""
    method: Literal["pdr", "induction", "bounded"] = "pdr"
    """`pdr` searches for an inductive invariant by itself; `induction` needs the assertions to be one within
    `depth` steps. Both hold for all time. `bounded` holds for `depth` cycles."""
    depth: int = 20
    """Every cover must be reached within this many cycles too."""


class Properties:
    """Registers start with any value, the first cycle is a reset, and more resets may come at any time.

    Nothing is asserted, assumed or covered during a reset.
    """

    def __init__(self, m: Any) -> None:
        self.m = m
        self.names: dict[str, list[str]] = {"assert": [], "assume": [], "cover": []}
        first_cycle = new_signal(1, "first_cycle")
        m.submodules.first_cycle_marker = Instance("$initstate", o_Y=first_cycle)
        m.submodules.starts_in_reset = Instance("$assume", i_A=ResetSignal(), i_EN=first_cycle)

    def free(self, shape: Any, name: str, *, constant: bool = False) -> Any:
        """A signal that the solver chooses: anew each cycle, or once if `constant`."""
        signal = new_signal(shape, name)
        bits = Value.cast(signal)
        self.m.submodules[f"free_{name}"] = Instance(
            "$anyconst" if constant else "$anyseq", p_WIDTH=len(bits), o_Y=bits
        )
        return signal

    def assume(self, name: str, condition: Any) -> None:
        """The solver considers only the behaviours in which `condition` always holds."""
        self._add("assume", name, condition)

    def prove(self, name: str, condition: Any) -> None:
        """The proof fails if `condition` can ever be false."""
        self._add("assert", name, condition)

    def cover(self, name: str, condition: Any) -> None:
        """Must be reachable, which shows that the assumptions have not ruled out the interesting cases."""
        self._add("cover", name, condition)

    def _add(self, kind: str, name: str, condition: Any) -> None:
        self.names[kind].append(name)
        self.m.submodules[f"{kind}_{name}"] = Instance(
            f"${kind}", i_A=Value.cast(condition).bool(), i_EN=~ResetSignal()
        )

    def send_anything(self, stream: Any, name: str) -> None:
        """Drive an input stream as any sender that obeys the protocol might."""
        payload = self.free(stream.payload.shape(), f"{name}_payload")
        self.m.d.comb += [stream.valid.eq(self.free(1, f"{name}_valid")), stream.payload.eq(payload)]
        self.assume(f"{name}_offer_stands", self._offer_stands(stream, name))

    def receive_anyhow(self, stream: Any, name: str) -> None:
        """Give an output stream any backpressure, and prove that it obeys the protocol."""
        self.m.d.comb += stream.ready.eq(self.free(1, f"{name}_ready"))
        self.prove(f"{name}_offer_stands", self._offer_stands(stream, name))

    def _offer_stands(self, stream: Any, name: str) -> Any:
        payload = Value.cast(stream.payload)
        waiting, offered = new_signal(1, f"{name}_waiting"), new_signal(len(payload), f"{name}_offered")
        self.m.d.sync += [waiting.eq(stream.valid & ~stream.ready), offered.eq(payload)]
        return ~waiting | (stream.valid & (payload == offered))
