"""Completion time by message size on a fabric of counted-write receivers, beside the rack model's formula."""

import numpy as np

from bit2rack import characterize
from bit2rack.common.parameters.counted_write import CountedWriteParameters
from bit2rack.system_model.costs.protocol import phase_time
from bit2rack.tb.benches.counted_write.fabric.collectives import all_reduce, moe_dispatch
from bit2rack.tb.benches.counted_write.fabric.network import Links
from bit2rack.tb.benches.counted_write.fabric.run import run_fabric

NODES = 8
TOKEN_BYTES = 512


def main() -> None:
    rng, timing, links = np.random.default_rng(1), characterize("counted_write").blocks["counted_write"], Links()
    rows = {f"all-reduce, {kib} KiB": all_reduce(NODES, kib << 10, rng) for kib in (1, 16, 128, 1024)}
    rows |= {f"dispatch, {n} x {TOKEN_BYTES} B": moe_dispatch(NODES, n, TOKEN_BYTES, rng) for n in (1, 16, 128)}
    runs = [(collective, counted) for collective in rows.values() for counted in (True, False)]
    measurements = run_fabric(runs, links, simulator="verilator")
    # Uneven routing puts more on some paths than the preset's credits cover.
    uneven = rows[f"dispatch, 16 x {TOKEN_BYTES} B, 1,024 credits"] = rows[f"dispatch, 16 x {TOKEN_BYTES} B"]
    measurements += run_fabric(
        [(uneven, True), (uneven, False)], links, parameters=CountedWriteParameters(credits=1024)
    )
    results = iter(measurements)
    print(f"{NODES} nodes, {links}")
    print("| Collective | Counted | Formula | Old way | Formula | Speed-up |\n|---|---|---|---|---|---|")
    for name, collective in rows.items():
        cells, measured = [name], []
        for counted in (True, False):
            predicted = sum(
                phase_time(
                    timing.latency_cycles,
                    None if counted else timing.cycles["handshake_extra"],
                    serialisation=collective.busiest_port_bytes(phase) / timing.rates["bytes_per_cycle"],
                    link_latency=links.latency_cycles,
                    memory_latency=links.memory_cycles,
                )
                for phase in range(len(collective.phases))
            )
            measured.append(next(results).cycles)
            cells += [f"{measured[-1]:,}", f"{predicted / measured[-1] - 1:+.1%}"]
        print(f"| {' | '.join(cells)} | {measured[1] / measured[0]:.2f} |")


if __name__ == "__main__":
    main()
