"""The main job: the whole chain once, from Verilog to tokens per second."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.errors import CheckFailed
from ..common.presets import PRESETS, overrides_for
from .block_commands import show_timings
from .gemm_command import show_gemm
from .output import AsJson, finish, progress, say
from .rack_commands import show_comparison
from .verify_output import show_verification

if TYPE_CHECKING:
    from ..tb.numerics.gemm import GemmResult

app = typer.Typer()

_PRESET_OF_SYSTEM = {"vr-nvl72": "rubin", "gb200-nvl72": "blackwell"}
# Both systems get the same layout and load, so that only the hardware differs.
_WORKLOADS: list[dict[str, Any]] = [
    {"model": "deepseek-r1", "attn_dp": 16, "concurrency": 512},
    {"model": "llama-3.1-70b", "tp": 4, "concurrency": 32},
]
_GEMM_ROWS, _GEMM_K = 16, 256


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for what it makes.")] = Path("build"),
    as_json: AsJson = False,
) -> None:
    """Generate, verify and measure the blocks, run a GEMM on the SM, then compare Vera Rubin with GB200."""
    from ..system_model.commands.estimate import estimate
    from ..tb.catalog import BENCHES
    from ..tb.ip.api import generate
    from ..tb.regression.characterize import characterize
    from ..tb.regression.verify import verify
    from .report.api import write_report
    from .report.options import ReportOptions
    from .report.study import Study

    progress(f"[1/5] Generating Verilog into {output / 'verilog'}, with arrays at their everyday size")
    for block, bench in BENCHES.items():
        generate(block, output / "verilog", overrides=overrides_for(block, bench.small))

    progress("[2/5] Verifying with cocotb and pyuvm on Icarus")
    verified = verify(BENCHES, sim="icarus", test="directed,reset_in_mid_stream", progress=progress)
    if verified.failed:
        finish(verified, as_json, show_verification, passed=False)

    progress("[3/5] Running a GEMM on a narrow SM, on Icarus")
    product = _gemm_on_the_sm()

    progress("[4/5] Measuring cycles. The SM keeps its shipped figures, since measuring it takes minutes")
    blocks = {}
    for system, preset in _PRESET_OF_SYSTEM.items():
        names, path = [name for name in PRESETS[preset] if name != "sm"], output / f"{preset}.blocks.json"
        blocks[system] = characterize(names, preset=preset, output=path, progress=progress)

    progress("[5/5] Estimating the racks from those cycles, and writing the report")
    estimates = [estimate(system=system, blocks=blocks[system], **load) for load in _WORKLOADS for system in blocks]
    options = ReportOptions(blocks=output / "rubin.blocks.json", verification=verified, output=output / "report.html")
    origin = "the short check that bit2rack demo ran just before writing this page"
    page = write_report(Study(options, rival_blocks=blocks, verification_origin=origin)).path

    def show(_: object) -> None:
        show_verification(verified)
        show_gemm(product)
        say("The SM's result has the golden model's bits.")
        show_timings(blocks["vr-nvl72"])
        show_comparison(estimates)
        say(f"Wrote {page}")

    results = {"verify": verified, "gemm": product, "blocks": blocks, "estimates": estimates, "report": page}
    finish(results, as_json, show)


def _gemm_on_the_sm() -> "GemmResult":
    import numpy as np

    from ..tb.numerics.gemm import gemm

    a, b = np.random.default_rng(0).standard_normal((2, _GEMM_ROWS, _GEMM_K), np.float32)
    # The arrays step through every lane, so lanes that the product leaves empty would only take time.
    on_rtl = gemm(a, b, format="nvfp4", on="icarus", block="sm", overrides={"sm.arrays": 1, "sm.lanes": _GEMM_ROWS})
    if on_rtl.d.tobytes() != gemm(a, b, format="nvfp4").d.tobytes():
        raise CheckFailed("the GEMM on the SM differs from the golden model's")
    return on_rtl
