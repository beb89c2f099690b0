"""Adding the kernels' figures to an entry."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .....common.blocks_file import BlockTiming
from .....common.errors import InputError
from .....common.jobs import Progress
from .....common.parameters.node import NodeParameters
from .....common.parameters.sm import SmParameters
from .....common.presets import Design
from . import phases
from .gaps import launch_gaps, remote_gaps
from .phases import Probe
from .vector_rates import vector_figures

_SIMULATOR = "verilator"


def with_kernel_figures(entry: BlockTiming, design: Design, progress: Progress) -> BlockTiming:
    """A kernel that this SM cannot run has no figures, and `progress` is told why."""
    own: SmParameters = replace(design.parameters("sm"), exact=False, pair=False)
    if not own.vector_lanes:
        progress("sm has no figures of kernels, as they need sm.vector_lanes")
        return entry
    figures: dict[str, float] = {}
    for name, measure in _measurements(own, design).items():
        try:
            figures |= measure()
        except InputError as error:
            progress(f"sm has no figures for {name}: {error}")
        else:
            progress(f"measured {name} on sm, with {_SIMULATOR}")
    rates = {name: float(value) for name, value in figures.items() if name.endswith("_per_cycle")}
    cycles = {name: float(value) for name, value in figures.items() if name not in rates}
    changes = {"rates": entry.rates | rates, "cycles": entry.cycles | cycles, "kernels_simulator": _SIMULATOR}
    return entry.model_copy(update=changes) if figures else entry


def _measurements(own: SmParameters, design: Design) -> dict[str, Callable[[], dict[str, float]]]:
    """The GEMMs run in the entry's own family. Attention needs 16 bits, and the rest shares its build."""
    core = replace(own.tensor_core, family="16bit", sparse=own.sparse_compressor is not None)
    in_16bit = replace(own, tensor_core=core)
    for_gemms = in_16bit if own.tensor_core.family == "16bit" else own
    probes = [
        Probe("gemm", phases.gemm_of, for_gemms, "matrix"),
        Probe("expert_gemm", phases.expert_gemm_of, for_gemms, "matrix", cold=True),
        Probe("attention", phases.attention_of, in_16bit, "matrix"),
        Probe("rms_norm", phases.rms_norm_of, in_16bit, "vector"),
        Probe("rope", phases.rope_of, in_16bit, "vector"),
        Probe("swiglu", phases.swiglu_of, in_16bit, "vector"),
    ]
    if in_16bit.compressor:
        probes.append(Probe("sparse_attention", partial(phases.attention_of, sparse=True), in_16bit, "matrix"))
    return {probe.name: probe.figures for probe in probes} | {
        "the vector engine": partial(vector_figures, in_16bit),
        "dependent kernels": lambda: launch_gaps(in_16bit, NodeParameters.of(design.overrides)),
        "remote writes": lambda: remote_gaps(in_16bit, NodeParameters.of(design.overrides)),
    }
