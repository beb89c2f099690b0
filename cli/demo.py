"""The main job: the whole chain once, from Verilog to tokens per second."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.presets import PRESETS, overrides_for
from .block_commands import show_timings
from .output import AsJson, finish, progress, say
from .rack_commands import show_comparison
from .verify_output import show_verification

app = typer.Typer()

_PRESET_OF_SYSTEM = {"vr-nvl72": "rubin", "gb200-nvl72": "blackwell"}
# Both systems get the same layout and load, so that only the hardware differs.
_WORKLOADS: list[dict[str, Any]] = [
    {"model": "deepseek-r1", "attn_dp": 16, "concurrency": 512},
    {"model": "llama-3.1-70b", "tp": 4, "concurrency": 32},
]


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for what it makes.")] = Path("build"),
    as_json: AsJson = False,
) -> None:
    """Generate, verify and measure every block, then compare Vera Rubin with GB200 on those cycles."""
    from ..system_model.commands.estimate import estimate
    from ..tb.catalog import BENCHES
    from ..tb.ip.api import generate
    from ..tb.regression.characterize import characterize
    from ..tb.regression.verify import verify
    from .report.api import write_report
    from .report.study import Study
    from .report.verification_file import given_verification

    progress(f"[1/4] Generating Verilog into {output / 'verilog'}, with arrays at their everyday size")
    for block, bench in BENCHES.items():
        generate(block, output / "verilog", overrides=overrides_for(block, bench.small))

    progress("[2/4] Verifying with cocotb and pyuvm on Icarus")
    verified = verify(BENCHES, sim="icarus", test="directed,reset_in_mid_stream", progress=progress)
    if verified.failed:
        finish(verified, as_json, show_verification, passed=False)

    progress("[3/4] Measuring cycles")
    blocks = {
        system: characterize(PRESETS[preset], preset=preset, output=output / f"{preset}.blocks.json", progress=progress)
        for system, preset in _PRESET_OF_SYSTEM.items()
    }

    progress("[4/4] Estimating the racks from those cycles, and writing the report")
    estimates = [estimate(system=system, blocks=blocks[system], **load) for load in _WORKLOADS for system in blocks]
    status = given_verification(verified, "the short check that bit2rack demo ran just before writing this page")
    study = Study(system="vr-nvl72", verification=status, blocks=blocks["vr-nvl72"], rival_blocks=blocks)
    page = write_report(study, output / "report.html").path

    def show(_: object) -> None:
        show_verification(verified)
        show_timings(blocks["vr-nvl72"])
        show_comparison(estimates)
        say(f"Wrote {page}")

    finish({"verify": verified, "blocks": blocks, "estimates": estimates, "report": page}, as_json, show)
