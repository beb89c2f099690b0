"""The controls that every view has: the system, the model, the workload, and changes to the GPU's design."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...common.block_schemas import MAX_CYCLES, RATE_LIMITS
from ...common.blocks_file import given_blocks
from ...common.errors import InputError
from ...system_model.commands.options import InferenceOptions, Lengths, ModelAndSystem
from ...system_model.constants.fitted_engines import ENGINES
from ...system_model.hardware.catalog import load_system, system_names
from ...system_model.hardware.changes import MECHANISMS, blocks_assuming, measured_figures
from ...system_model.hardware.given_figures import unused_figures
from ...system_model.models.catalog import model_names
from ..report.content import MECHANISM_LABELS, spoken
from .controls import Control, Group, When

MOST_GPUS = 576
WITH_CPX = "vr-nvl144-cpx"
WITHOUT_TRACE = When("trace", "")
_FORMATS = ("nvfp4", "fp8", "bf16", "lut3")
_DEGREES = {"tp": "Tensor parallel", "attn_dp": "Attention ranks", "ep": "Expert parallel", "pp": "Pipeline stages"}
_CHANGES = ("blocks", "without", "sparse_attention")


def named(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def layout_controls(prefix: str = "", when: When | None = None) -> list[Control]:
    return [
        Control(prefix + name, label, "count", limits=(1, MOST_GPUS), placeholder="chosen", when=when)
        for name, label in _DEGREES.items()
    ]


SYSTEM = Group(
    "System and model",
    [
        Control("system", "System", "select", str(ModelAndSystem.system), named(system_names())),
        Control("model", "Model", "select", str(ModelAndSystem.model), named(model_names())),
        Control(
            "dtype", "Weights' format", "select", choices={"": "the checkpoint's, or nvfp4, or fp8", **named(_FORMATS)}
        ),
        Control("engine", "Serving engine", "select", InferenceOptions.engine, named(ENGINES)),
        Control("draft_tokens", "Draft tokens", "count", limits=(0, 8), placeholder="none"),
        Control("power_cap_w", "Power cap, W a GPU", "amount", limits=(0, 10_000), placeholder="none", slider="linear"),
    ],
)
WORKLOAD = [
    Control("isl", "Input tokens", "count", str(Lengths.isl), limits=(1, 1 << 20), when=WITHOUT_TRACE),
    Control("osl", "Output tokens", "count", str(Lengths.osl), limits=(2, 1 << 16), when=WITHOUT_TRACE),
    Control("trace", "Or a trace of requests", "upload"),
]


def _block_groups() -> list[Group]:
    """The figures are found by trying each, so that the page has no control that does nothing."""
    rubin, groups = load_system(ModelAndSystem.system), []
    for block, figures in measured_figures(None, rubin).items():
        controls = []
        for key, value in figures.items():
            is_rate, name = key.endswith("_per_cycle"), f"{block}.{key}"
            slower = blocks_assuming(None, rubin, {(block, key): value / 64 if is_rate else value * 64})
            if name not in unused_figures(slower, rubin):
                label = spoken(key if is_rate or key.endswith("cycles") else f"{key}, cycles")
                kind, limits = ("amount", RATE_LIMITS) if is_rate else ("count", (0, MAX_CYCLES))
                controls.append(Control(name, label, kind, limits=limits, slider="factor"))
        if controls:
            groups.append(Group(block, controls, is_open=False))
    return groups


MECHANISM_SWITCHES = Group(
    "Rubin's mechanisms",
    [
        Control("without", "Mechanisms", "switches_off", choices={name: MECHANISM_LABELS[name] for name in MECHANISMS}),
        Control("sparse_attention", MECHANISM_LABELS["sparse_attention"], "switch"),
    ],
    note="One that you switch off is replaced by Blackwell's version.",
    is_open=False,
)
BLOCKS = Group(
    "Blocks",
    [Control("blocks", "A blocks.json from characterize", "upload")],
    _block_groups(),
    note="Grey figures are measured in RTL simulation. One that you enter is assumed.",
    is_open=False,
)


def picked(chosen: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: chosen[name] for name in names if name in chosen}


def system_arguments(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return picked(chosen, "model", *(control.name for control in SYSTEM.controls))


def length_arguments(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return {"lengths": chosen["trace"]} if "trace" in chosen else picked(chosen, "isl", "osl")


def change_arguments(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """It is empty if the GPU is as shipped."""
    assumed = [f"{name}={value}" for name, value in chosen.items() if "." in name]
    return picked(chosen, *_CHANGES) | ({"assume": assumed} if assumed else {})


def prefills_on_cpx(chosen: Mapping[str, Any]) -> bool:
    return chosen.get("prefill") == "cpx" or (chosen.get("prefill") == "main" and chosen["system"] == WITH_CPX)


def cpx_beside(gpus: int) -> int:
    return load_system(WITH_CPX).parts.rack.prefill_gpus_beside(gpus)


def scales(chosen: Mapping[str, Any]) -> dict[str, float]:
    """For each slider, the measured value that it scales or the greatest that it reaches."""
    system, blocks = load_system(chosen["system"]), None
    with suppress(InputError):  # the command says what is wrong with the file
        blocks = given_blocks(chosen["blocks"].path) if "blocks" in chosen else None
    by_block, rack = measured_figures(blocks, system), system.parts.rack
    gpus = chosen.get("gpus", rack.gpus)
    return {f"{block}.{key}": value for block, figures in by_block.items() for key, value in figures.items()} | {
        "power_cap_w": system.parts.gpu.power_w,
        "prefill_gpus": cpx_beside(gpus) if prefills_on_cpx(chosen) else gpus - 1,
    }
