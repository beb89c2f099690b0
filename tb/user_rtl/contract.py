"""How a user's results are judged, from the port map and from the flags, which win over it."""

from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError, require_range
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.checker import Observed
from ..env.narrowing import Contract, NarrowableBench
from ..env.support import Support
from ..sim.payload import pack_beat, unpack_beat
from .options import RtlOptions
from .port_map import PortMap
from .python_code import UserCode
from .reference import Reference


class Judged(NamedTuple):
    bench: Bench
    """It keeps to what the design supports."""
    ulps: int | None
    checked_against: str | None
    """What the results are compared with, unless that is the golden model, bit for bit."""


def judged(bench: Bench, port_map: PortMap, options: RtlOptions) -> Judged:
    ulps, bound, model = (options.get(name) for name in ("ulps", "error_bound", "reference"))
    if ulps is not None:
        require_range("--ulps", ulps, 0)
    if bound is not None and not 0 <= bound < 1:
        raise InputError(f"--error-bound must be at least 0 and below 1, not {bound!r}")
    folder, check, arithmetic = Path(), port_map.check, {}
    if bound is None and model is None:
        folder, model = Path(options.get("port_map") or "").parent, check.reference
        arithmetic = port_map.arithmetic.settings
        bound = check.error_bound if ulps is None else None
    if ulps is None and options.get("error_bound") is None:
        ulps = check.ulps
    given = {"an error bound": bound is not None, "a reference model": model, "[arithmetic]": arithmetic}
    if len(ways := [way for way, is_given in given.items() if is_given]) > 1:
        raise InputError(f"{ways[0]} and {ways[1]} each take the golden model's place; choose one")
    if bound is not None and ulps is not None:
        raise InputError("an error bound and ulps are two ways to allow an error; choose one")
    if ulps is not None and not bench.rounds_floats:
        raise InputError(f"--ulps has no meaning for {bench.name}, which rounds nothing")

    if not isinstance(bench, NarrowableBench):
        if ways or port_map.supports != Support():
            raise InputError(f"the bench of {bench.name} cannot take {[*ways, '[supports]'][0]}")
        return Judged(bench, ulps, None if ulps is None else f"the golden model, within {ulps} ulps")

    reference = None if model is None else Reference.of(model, folder, bench.reference_arguments)
    contract = Contract(support=port_map.supports, arithmetic=arithmetic, error_bound=bound, reference=reference)
    bench = bench.under(contract)
    if reference:
        _try_out(reference, bench)
    if isinstance(bound, dict):
        bound = " and ".join(f"{value:g} in {name}" for name, value in bound.items())
    if bound is not None:
        return Judged(bench, None, f"the exact value, within {bound} of the terms' magnitude")
    against = "the golden model"
    if reference:
        against = f"your model {reference}"
    elif arithmetic:
        against = "your own arithmetic profile"
        ulps = ulps or 0  # a profile says nothing of a NaN's bits or of a zero's sign
    if ulps is None:
        return Judged(bench, None, f"{against}, bit for bit" if reference else None)
    return Judged(bench, ulps, f"{against}, within {ulps} {'ulp' if ulps == 1 else 'ulps'}")


def _try_out(reference: Reference, bench: Bench) -> None:
    """A model that cannot run is bad input, and no failure of the design."""
    port, checker = stream_ports(bench.block())["i"], bench.checker()
    with UserCode() as code:
        code.import_file(reference.path)  # so that an error names its line
        for beat in bench.directed().beats["i"]:
            checker.observe(Observed("i", True, unpack_beat(port, pack_beat(port, beat)), 0, 0, False))
