"""Choosing the formats that a model runs in on a GPU."""

from ...common.errors import InputError, look_up
from ..costs.device import Device
from ..models.dtypes import BF16, DTYPES, FP8, KV_DTYPES, NVFP4, Precision
from ..models.model import Model


def choose_precision(
    model: Model, device: Device, dtype: str | None = None, moe_dtype: str | None = None, kv_dtype: str | None = None
) -> Precision:
    """A named dtype wins, then the checkpoint's own if the GPU computes it, then the GPU's narrowest.

    Whichever it is, the matrices that the checkpoint leaves unquantised stay BF16: see `Sublayer.dtype`.
    """
    # A tensor core that reads FP4 multiplies MXFP4 weights with FP8 inputs. The others expand them to BF16.
    named = DTYPES | {"mxfp4": DTYPES["w4a8_mxfp4_mxfp8" if NVFP4.mode in device.peak_flops else "w4a16_mxfp4"]}
    if dtype is None:
        choices = (model.checkpoint_dtype, NVFP4, FP8)
        weights = next((each for each in choices if each and each.mode in device.peak_flops), BF16)
        weights = named["mxfp4"] if weights.name == "w4a16_mxfp4" else weights
    else:
        weights = look_up("dtype", dtype.lower(), named)
    experts = weights if moe_dtype is None else look_up("MoE dtype", moe_dtype.lower(), named)
    if kv_dtype is not None:
        kv = look_up("KV dtype", kv_dtype.lower(), KV_DTYPES)
    elif model.checkpoint_kv and model.checkpoint_kv.mode in device.peak_flops:
        kv = model.checkpoint_kv
    else:
        kv = BF16 if weights.mode == BF16.mode else FP8
    precision = Precision(weights, experts, kv)
    require_computable(device, precision)
    return precision


def require_computable(device: Device, precision: Precision) -> None:
    for needed in (precision.weights, precision.experts, precision.kv, BF16):
        if needed.mode not in device.peak_flops:
            raise InputError(
                f"{device.name} cannot compute in {needed.name}: "
                f"its tensor_core has no {needed.mode}_macs_per_cycle rate"
            )
