"""What one GPU draws for its work, by the fitted constants or by a system file's own."""

from typing import NamedTuple

from ...common.errors import InputError
from ..constants.assumed_energy import HOT_MXFP8_ENGINE, MOST_IDLE_SHARE, SMEM_PJ_PER_BIT
from ..constants.fitted_energy import Energy, Mxfp8Kernels
from ..costs.device import Device
from ..costs.energy import Work
from ..costs.numbers import Number
from ..models.dtypes import MXFP8, Dtype

_J_PER_BYTE = 8 * 1e-12
"""At one picojoule a bit."""


class Draw(NamedTuple):
    """A GPU's watts above idle."""

    gpu_cores: Number = 0
    gpu_tensor: Number = 0
    gpu_exp: Number = 0
    gpu_smem: Number = 0
    gpu_memory: Number = 0
    gpu_links: Number = 0

    def times(self, factor: Number) -> "Draw":
        return Draw._make(watts * factor for watts in self)

    def plus(self, other: "Draw") -> "Draw":
        return Draw._make(ours + theirs for ours, theirs in zip(self, other, strict=True))


class PowerModel(NamedTuple):
    """One GPU at its full clock. In a fit each field is an array, with an entry for each row."""

    limit_w: Number
    idle_w: Number
    cores_w: Number
    """What it adds while its SMs are at work."""
    tensor_scale: Number
    exp_scale: Number
    smem_j_per_byte: Number
    memory_j_per_byte: Number
    link_j_per_byte: Number
    voltage_floor_share: Number
    hot_w: Number = 0
    """What `Mxfp8Kernels` add throughout a step."""

    def voltage_squared(self, clock_share: float) -> Number:
        """The factor on the energy of logic and SMEM. The voltage falls in a straight line with the clock."""
        return (self.voltage_floor_share + (1 - self.voltage_floor_share) * clock_share) ** 2

    def core_j(self, work: Work) -> Number:
        return work.tensor_j * self.tensor_scale + work.exp_j * self.exp_scale + work.smem_bytes * self.smem_j_per_byte

    def outside_j(self, work: Work) -> Number:
        """Memory and the links have voltages of their own."""
        return work.memory_bytes * self.memory_j_per_byte + work.link_bytes * self.link_j_per_byte

    def static_w(self, busy_share: Number) -> Number:
        return self.cores_w * busy_share + self.hot_w

    def draw(self, work: Work, seconds: Number, busy_share: Number, clock_share: float = 1) -> Draw:
        """Doing `work` in `seconds`, of which the SMs are at work for `busy_share`. No limit holds here."""
        squared = self.voltage_squared(clock_share)
        return Draw(
            self.static_w(busy_share) * clock_share * squared,
            work.tensor_j * self.tensor_scale * squared / seconds,
            work.exp_j * self.exp_scale * squared / seconds,
            work.smem_bytes * self.smem_j_per_byte * squared / seconds,
            work.memory_bytes * self.memory_j_per_byte / seconds,
            work.link_bytes * self.link_j_per_byte / seconds,
        )


def power_model(device: Device) -> PowerModel:
    return device.derived(_power_model)


def serving_power(device: Device, weights: Dtype) -> PowerModel:
    """Of a GPU that serves a model with these dense weights."""
    power = power_model(device)
    if weights != MXFP8 or device.settings.engine != HOT_MXFP8_ENGINE or device.power.cores_share is not None:
        return power
    return power._replace(hot_w=_static_w(device, device.fitted(Mxfp8Kernels).added_pj_per_sm_cycle))


def _static_w(device: Device, pj_per_sm_cycle: float) -> float:
    return device.power.logic_energy_factor * pj_per_sm_cycle * 1e-12 * device.preset_sized_sms * device.clock_hz


def _power_model(device: Device) -> PowerModel:
    energy, given, rated_w = device.fitted(Energy), device.power, device.rated_w
    process, sms = given.logic_energy_factor, device.preset_sized_sms

    def chosen(share: float | None, at_peak: float, fitted: float) -> float:
        return fitted if share is None else share * rated_w / at_peak

    link = device.nvlink if device.domain_gpus > 1 else device.network
    idle_w = chosen(given.idle_share, 1, min(energy.idle_w_per_sm * sms, MOST_IDLE_SHARE * rated_w))
    cap_w = device.settings.power_cap_w
    if cap_w is not None and cap_w <= idle_w:
        raise InputError(f"power_cap_w must exceed the {idle_w:,.0f} W of an idle {device.name}")
    if idle_w >= rated_w:
        raise InputError(f"power.idle_share leaves {device.name} no power to work with; it must be below 1")
    return PowerModel(
        limit_w=min(cap_w or rated_w, rated_w),
        idle_w=idle_w,
        cores_w=chosen(given.cores_share, 1, _static_w(device, energy.static_pj_per_sm_cycle)),
        tensor_scale=process * energy.logic_scale if given.tensor_share is None else 1,
        exp_scale=process * energy.logic_scale,
        smem_j_per_byte=process * SMEM_PJ_PER_BIT * _J_PER_BYTE,
        memory_j_per_byte=chosen(
            given.memory_share,
            device.peak_memory_bytes_per_s,
            given.memory_energy_factor * energy.memory_pj_per_bit * _J_PER_BYTE,
        ),
        link_j_per_byte=chosen(given.links_share, link.bytes_per_s, energy.link_pj_per_bit * _J_PER_BYTE),
        voltage_floor_share=given.voltage_floor_share,
    )
