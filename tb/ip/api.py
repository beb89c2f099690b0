"""`generate`: a block at the preset's full size, packed to drop into another design."""

import re
import textwrap
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...common.arguments import public_command
from ...common.errors import InputError, require_counts, require_range
from ...common.files import PathLike, write_text
from ...common.presets import DEFAULT_PRESET, Overrides, settings_of
from ...common.result import Result
from ...common.rows import FlatRow
from ...common.short_form import ShortForm
from ..catalog import selected
from .dpi import DPI_TEMPLATES, dpi_values, require_c_model
from .layout import field_lines
from .sva import SVA_TEMPLATES, WatchedStream
from .vectors import golden_vectors

MAX_VECTORS = 100_000
_COMMENT_COLUMNS = 117


@dataclass(frozen=True)
class GenerateResult(Result):
    """The files that were written for a block."""

    top: str
    """The name of the top module."""
    files: list[Path]
    """The block's Verilog sources, and nothing else."""
    file_list: Path
    """The list of the sources, for a simulator's `-f`."""
    core: Path
    """The FuseSoC core."""
    waivers: Path
    """The lint waivers."""
    testbench: Path | None
    vectors: list[Path]
    notes: list[str] = field(default_factory=list)
    """The settings that had no effect."""
    dpi: list[Path] = field(default_factory=list)
    """The DPI-C package, the C model and its header."""
    dpi_testbench: Path | None = None
    sva: list[Path] = field(default_factory=list)
    """The checker of one stream, the checker of the block, and the `bind`."""

    def to_rows(self) -> list[FlatRow]:
        """A row for each file that was written, with the field that names it as its `kind`."""
        rows: list[FlatRow] = []
        for kind, value in vars(self).items():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Path):
                    rows.append({"top": self.top, "kind": kind, "path": str(each)})
        return rows

    def _short_form(self) -> ShortForm:
        return ShortForm(f"The Verilog of {self.top}", {}, self.to_rows(), ("kind", "path"))


@public_command
def generate(
    block: PathLike,
    output: PathLike = "build/verilog",
    *,
    prefix: str = "bit2rack",
    vectors: int | None = None,
    seed: int = 1,
    dpi: bool = False,
    sva: bool = False,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
) -> GenerateResult:
    """Write the module `prefix`_`block` into the folder `output`, with a file list, a FuseSoC core and lint waivers.

    With `vectors`, also that many random transactions, their golden results and a testbench that plays them.
    With `dpi`, also a C model, its DPI-C package and a testbench that uses them. With `sva`, assertions to bind.
    """
    if not re.fullmatch(r"[A-Za-z]\w{0,39}", prefix, re.ASCII):
        raise InputError(f"--prefix must be a letter, then up to 39 letters, digits or underscores, not {prefix!r}")
    require_counts(MAX_VECTORS, vectors=vectors)
    require_range("--seed", seed, 0)
    with selected([block]) as selection:
        if dpi:
            require_c_model(selection.only.name)
        chosen = selection.design(preset, overrides)
        bench, notes = selection.only.of(chosen, full_size=True), selection.setting_notes(chosen, with_peer=False)
        streams = [] if vectors is None else golden_vectors(selection.argument(bench.name), bench, int(vectors), seed)
        design, patience_cycles = bench.verilog(), bench.patience_cycles
        model_values = dpi_values(bench, design.streams) if dpi else {}
    top = f"{prefix}_{bench.name}"
    (verilog,) = design.files.values()
    idle = [name.removeprefix(f"{bench.name}.") for name in (*bench.unfollowed_settings, *bench.peer_settings)]
    settings = ", ".join(f"{key}={value}" for key, value in settings_of(bench.parameters).items() if key not in idle)
    vector_files = {f"{top}_{stream.word.port.prefix}.hex": stream for stream in streams}
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True,
    )  # fmt: skip
    shared = {"top": top, "block": bench.name, "built_in": bench.is_built_in(), "vectors": vector_files}
    shared |= {"version": version("bit2rack"), "has_axi4": any(port.is_axi_channel for port in design.streams.values())}
    shared |= {"TOP": top.upper(), "dpi": dpi, "sva": sva, "patience_cycles": patience_cycles}
    shared |= {"settings": textwrap.wrap(f"Parameters: {settings}", _COMMENT_COLUMNS)}

    def write(name: str, template: str, **values: Any) -> Path:
        write_text(Path(output) / name, templates.get_template(f"{template}.jinja").render(shared | values))
        return Path(output) / name

    signals = [signal for port in design.streams.values() for signal in port.signals]
    source = write(
        f"{top}.v",
        "source.v",
        layout=[line for signal in signals for line in field_lines(signal, signal.name)],
        verilog=re.sub(rf"\b{design.top}", top, verilog),
    )
    watched = [WatchedStream(port) for port in design.streams.values()]
    return GenerateResult(
        top,
        [source],
        file_list=write(f"{top}.f", "list.f"),
        core=write(f"{top}.core", "fusesoc.core"),
        waivers=write(f"{top}.vlt", "waivers.vlt"),
        testbench=write(f"{top}_tb.v", "testbench.v", port_names=design.port_names) if streams else None,
        vectors=[
            write(name, "vectors.hex", stream=stream, transactions=vectors, seed=seed)
            for name, stream in vector_files.items()
        ],
        notes=notes,
        dpi=[write(top + end, template, **model_values) for end, template in DPI_TEMPLATES.items() if dpi],
        dpi_testbench=write(f"{top}_dpi_tb.sv", "dpi/testbench.sv", **model_values) if dpi else None,
        sva=[write(top + end, template, streams=watched) for end, template in SVA_TEMPLATES.items() if sva],
    )
