"""What a result says of where its watts come from."""

from collections.abc import Iterable, Iterator

from ..constants.calibration_file import Slot
from ..constants.fitted_energy import Energy
from ..costs.device import Device
from .draw import power_model

_SHARES = ("idle_share", "cores_share", "tensor_share", "memory_share", "links_share")


def weakest_power_status(devices: Iterable[Device]) -> str:
    return max(map(power_status, devices), key=("fitted", "extrapolated", "assumed").index)


def power_status(device: Device) -> str:
    """It is "fitted" to this architecture's measured watts, "extrapolated" from another's, or "assumed"."""
    source = device.calibration.source(Slot(Energy, "", device.architecture))
    if source is None or _given_shares(device):
        return "assumed"
    return "fitted" if source == device.architecture and not _factors(device) else "extrapolated"


def power_notes(device: Device) -> Iterator[str]:
    if given := _given_shares(device):
        yield f"The system file's power.{', power.'.join(given)} take the place of {device.name}'s fitted energies."
    elif power_status(device) == "extrapolated":
        yield f"{device.name}'s power is extrapolated from measured GPUs', and so is the clock that its limit leaves."
    if factors := _factors(device):
        yield f"Assumed: {device.name}'s fitted energies are scaled by a {' and a '.join(factors)}."
    idle_w = power_model(device).idle_w
    if "idle_share" not in given and idle_w < device.fitted(Energy).idle_w_per_sm * device.preset_sized_sms:
        yield f"{device.name} is rated for so little that it is taken to idle at only {idle_w:,.0f} W."
    if (cap_w := device.settings.power_cap_w) is not None and cap_w >= device.rated_w:
        yield f"power_cap_w has no effect on {device.name}, whose own limit is {device.rated_w:,.0f} W."


def _factors(device: Device) -> list[str]:
    factors = {name: getattr(device.power, name) for name in ("logic_energy_factor", "memory_energy_factor")}
    return [f"{name} of {value:g}" for name, value in factors.items() if value != 1]


def _given_shares(device: Device) -> list[str]:
    return [name for name in _SHARES if getattr(device.power, name) is not None]
