"""The public surface of the installed bit2rack, as lines of text that each state one fact.

Run at a release, this adds that release's facts to `recorded/`. Later code must still give every one of them.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import tempfile
import typing
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from typer.main import get_command

import bit2rack
from bit2rack.cli.main import app, run
from bit2rack.common.presets import PRESETS, Design, overrides_for
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.catalog import BENCHES, bench_for

RECORDED = Path(__file__).with_name("recorded")

# What the manual and the examples import or name, besides the names of `bit2rack` itself.
DOCUMENTED = {
    "common.formats": ["BF16", "FP32"],
    "golden.exp_fit": [],
    "golden.fast": ["compute_fast"],
    "golden.numbers": ["decode", "encode"],
    "golden.operands": ["Operand"],
    "golden.quantise.quantisers": ["cast", "quantise_mx", "quantise_nvfp4", "quantise_per_tensor"],
    "golden.quantise.tensors": ["Quantised", "pack_nibbles", "unpack_nibbles"],
    "golden.sparse_compressor": ["compress", "row_maximum"],
    "golden.tensor_core": ["compute", "mma"],
}

QUICK_RUNS = [
    "setup",
    "generate sparse_decompressor --vectors 2",
    "verify sparse_decompressor --sim icarus --test directed",
    "characterize sparse_decompressor",
    "replay vectors.npz",
    "gemm x.npy x.npy --format auto --max-error 0.5",
    "attention qkv.npz",
    "exp --stride 65536",
    "system vr-nvl144-cpx",
    "model glm-5",
    "estimate --model glm-5 --tp 2 --attn-dp 4 --pp 2 --draft-tokens 1",
    "estimate --model nemotron-3-nano --system h200 --prefill-workers 1",
    "sweep --model llama-3.1-8b --gpus 4",
    "ablate --model llama-3.1-8b",
    "train --model qwen3.5-397b-a17b --gpus 512 --tp 2 --pp 4 --cp 2 --fsdp 2 --recompute full",
    "predict table.csv",
    "calibrate table.csv --folds 1",
    "serve-trace poisson:requests=5 --model llama-3.1-8b --prefill-gpus 1 --decode-gpus 1",
]
SLOW_RUNS = [
    "report --model llama-3.1-8b --isl 512 --osl 16",
    "prove streams",
    "coverage sparse_decompressor --seeds 1",
    "mutate sparse_decompressor --count 3",
    "synth sparse_decompressor",
    "demo",
]
_KEYED_BY_DATA = ("bins", "constants", "coverage", "figures", "tables", "xilinx_cells")


def python_facts():
    public = {f"bit2rack.{name}": getattr(bit2rack, name) for name in bit2rack.__all__}
    for path, names in DOCUMENTED.items():
        module = importlib.import_module(f"bit2rack.{path}")
        yield f"{module.__name__}: imports"
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in names}
    for name, thing in public.items():
        yield f"{name}: exists"
        if inspect.isclass(thing) and issubclass(thing, Exception):
            yield from (f"{name}: is a {base.__name__}" for base in thing.__mro__[1:-2])
            continue
        if callable(thing):
            yield from (f"{name}: {fact}" for fact in _arguments(thing))
        if inspect.isclass(thing):
            yield from (f"{name}: has {member}" for member in _members(thing))
        elif callable(thing) and "return" in thing.__annotations__:
            yield from (f"{name}: gives {path}" for path in _attributes(thing.__annotations__["return"]))


def _arguments(function):
    parameters = inspect.signature(function).parameters
    if function is bit2rack.ablate and "options" in parameters:  # the first release passed these on to `estimate`
        parameters = inspect.signature(bit2rack.estimate).parameters
    yield f"needs {[name for name, each in parameters.items() if each.default is each.empty]}"
    for position, (name, each) in enumerate(parameters.items()):
        yield f"takes {name}" if each.default is each.empty else f"takes {name}={_shown(each.default)}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"takes {name} at position {position}"


def _shown(default):
    if hasattr(default, "__name__"):
        return default.__name__
    if dataclasses.is_dataclass(default):
        return getattr(default, "name", type(default).__name__)
    return (
        f"{default:g}"
        if type(default) in (int, float)
        else repr(str(default) if isinstance(default, Path) else default)
    )


def _members(kind):
    """The fields of a result, and the methods and properties that the project gave it."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("bit2rack")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _attributes(annotation, prefix=""):
    """Every path of attributes in a result. A command's JSON has the same paths."""
    for argument in typing.get_args(annotation):
        yield from _attributes(argument, prefix)
    if not inspect.isclass(annotation) or not annotation.__module__.startswith("bit2rack"):
        return
    if issubclass(annotation, BaseModel):
        types = {name: field.annotation for name, field in annotation.model_fields.items()}
    else:
        types = typing.get_type_hints(annotation)
    for name in _members(annotation):
        yield prefix + name
        yield from _attributes(types.get(name), f"{prefix}{name}.")


def flag_facts():
    for name, command in get_command(app).commands.items():
        yield f"{name}: needs {[each.opts[0] for each in command.params if each.required and each.opts[0][0] == '-']}"
        positional = [each for each in command.params if each.param_type_name == "argument"]
        yield f"{name}: needs {sum(each.required for each in positional)} arguments"
        for each in command.params:
            kind = next(
                (word for word in ("int", "float", "bool") if word in str(each.type_descriptor.annotation)), "text"
            )
            if each.multiple or each.nargs == -1:
                kind += " list"
            spellings = (
                [f"argument {positional.index(each)}"] if each in positional else each.opts + each.secondary_opts
            )
            default = "none" if each.default is None or each.required else _shown(each.default)
            yield from (f"{name}: {spelling} is {kind}, by default {default}" for spelling in spellings)
    for preset in PRESETS:
        design = Design.of(preset)
        for block in design.blocks:
            keys = [key for key, value in vars(design.parameters(block)).items() if isinstance(value, int | str)]
            yield from (f"--set: {block}.{key}" for key in keys)
            yield f"--preset: {preset} has {block}"


def json_facts(command):
    """The keys that one run prints."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _write_inputs()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = run([*command.split(), "--json"])
    yield f"{command}: exits with {status}"
    result = json.loads(printed.getvalue())
    if command == "demo":  # each of its values is another command's result
        result = dict.fromkeys(result)
    yield from (f"{command}: {path}" for path in _keys(result))


def _write_inputs():
    values = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)
    np.save("x.npy", values)
    np.savez("qkv.npz", q=values, k=values, v=values)
    operand, total = np.zeros((1, 1, 16), np.uint16), np.zeros((1, 1, 1), np.uint32)
    formats = {"a_format": "bf16", "b_format": "bf16", "d_format": "fp32", "profile": "hopper"}
    np.savez("vectors.npz", a=operand, b=operand, c=total, d=total, **formats)
    Path("table.csv").write_text("gpu,gpus,bytes,latency_us\nb200,2,1000,5\nb200,4,1000000,20\n")


def _keys(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}/{key}"
            if key not in _KEYED_BY_DATA:
                yield from _keys(item, f"{prefix}/{key}")


def layout_facts(overrides=()):
    """Every preset's ports at full size, and the place of each field in them."""
    for preset in PRESETS:
        design = Design.of(preset, overrides)
        for block in design.blocks:
            for build in bench_for(design, block, full_size=True).variants():
                name = " ".join([preset, block, *(f"{key}={value}" for key, value in build.variant_settings().items())])
                for stream in stream_ports(build.block()).values():
                    for signal in stream.signals:
                        fields = (f"{f.name}{list(f.shape)} of {f.element_bits} at {f.offset}" for f in signal.fields)
                        yield f"{name}: {signal.name} has {signal.port_bits} bits: {', '.join(fields)}"


def verilog_facts(block):
    """The ports that the generated Verilog declares, at the everyday size."""
    sizes = overrides_for(block, BENCHES[block].small)
    with tempfile.TemporaryDirectory() as folder:
        result = bit2rack.generate(block, folder, overrides=sizes)
        text = "".join(Path(path).read_text() for path in result.files)
    ports = re.search(rf"^module {result.top} \((.*?)\);", text, re.MULTILINE | re.DOTALL)[1].split(",")
    declared = sorted(" ".join(word for word in port.split() if word not in ("wire", "reg")) for port in ports)
    yield f"{block}: module {result.top} has {', '.join(declared)}"


def recorded(name):
    path = RECORDED / f"{name}.txt"
    return path.read_text().splitlines() if path.exists() else []


if __name__ == "__main__":
    found = {
        "python": python_facts(),
        "flags": flag_facts(),
        "json": (fact for command in QUICK_RUNS + SLOW_RUNS for fact in json_facts(command)),
        "layouts": layout_facts(),
        "verilog": (fact for block in Design.of().blocks for fact in verilog_facts(block)),
    }
    for name, facts in found.items():
        lines = dict.fromkeys([*recorded(name), *facts])
        (RECORDED / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
