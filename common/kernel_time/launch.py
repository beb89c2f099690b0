"""What lies between dependent kernels, for each way to launch them."""

from math import ceil

from .figures import LaunchGaps


def starts_early(producer_share: float, own_share: float) -> bool:
    """An SM runs one tile at a time. So a kernel's last wave gains only if the producer's leaves it enough SMs.

    Each share is that of the SMs which a last wave fills.
    """
    return producer_share + own_share <= 1


def early_gain_cycles(gaps: LaunchGaps, weights_cycles: float, *, by_tile: bool) -> float:
    """A tile that is placed early has started and copied its first weights by the time it is released."""
    return gaps.start_cycles + weights_cycles - (gaps.tile_release_cycles if by_tile else gaps.grid_release_cycles)


def chain_cycles(
    gaps: LaunchGaps, launch: str, *, kernels: int, tiles: int, sms: int, tile_cycles: float, weights_cycles: float
) -> float:
    """Equal kernels, in which each tile is a program of its own and reads one tile of the kernel before."""
    placed_cycles = gaps.start_cycles + tile_cycles
    if launch == "tile" and tiles > sms:
        return ceil(kernels * tiles / sms) * placed_cycles
    last_wave = (tiles - 1) % sms + 1
    cycles = kernels * (ceil(tiles / sms) * placed_cycles + last_wave * gaps.launch_cycles)
    if launch != "graph" and starts_early(last_wave / sms, last_wave / sms):
        cycles -= (kernels - 1) * early_gain_cycles(gaps, weights_cycles, by_tile=launch == "tile")
    return cycles
