"""Choosing the formats that a model runs in on a GPU, and saying where they depart from its checkpoint."""

from collections import Counter
from collections.abc import Iterator

from ...common.errors import InputError, look_up
from ..costs.device import Device
from ..costs.kernel_names import borrowed_kernel_notes
from ..models.dtypes import BF16, DTYPES, FP8, LUT3, MXFP8, NVFP4, Dtype, Precision, as_multiplied, cache_dtype
from ..models.layers.latent_attention import LatentAttention
from ..models.model import Model
from ..models.quantisation.stored import main_dtype


def choose_precision(
    model: Model, device: Device, dtype: str | None = None, moe_dtype: str | None = None, kv_dtype: str | None = None
) -> Precision:
    """For each matrix a named dtype wins, then the checkpoint's own if the GPU computes it, then NVFP4 or FP8.

    Whichever it is, the matrices that the checkpoint leaves unquantised stay BF16.
    """
    names = DTYPES | {"mxfp4": _mxfp4(device)}
    named = None if dtype is None else look_up("dtype", dtype.lower(), names)
    named_experts = named if moe_dtype is None else look_up("MoE dtype", moe_dtype.lower(), names)
    dense, routed = model.stored_params(routed=False), model.stored_params(routed=True)

    def run_dtype(stored: Dtype | None, named: Dtype | None) -> Dtype:
        chosen = choose(stored, named)
        # A tensor core from before FP4 reads no MX scales, so engines expand such weights to BF16.
        return _expanded(chosen) if chosen == MXFP8 and NVFP4.mode not in device.peak_flops else chosen

    def choose(stored: Dtype | None, named: Dtype | None) -> Dtype:
        if named:  # a name doesn't give the size of the scale blocks, and the checkpoint does
            return stored if stored and stored.name == named.name else named
        choices = (_mxfp4(device) if _engine_picks_inputs(model, stored) else stored, NVFP4, FP8)
        return next((each for each in choices if each and each.mode in device.peak_flops), BF16)

    weights = run_dtype(main_dtype(dense) or model.checkpoint_dtype, named)
    precision = Precision(
        weights=weights,
        experts=run_dtype(main_dtype(routed) or model.checkpoint_dtype, named_experts),
        kv=_default_kv(model, device, weights) if kv_dtype is None else _named_kv(kv_dtype, device),
        own_weights={each: run_dtype(each, named) for each in (*dense, model.stored_head) if each not in (None, BF16)},
        own_experts={each: run_dtype(each, named_experts) for each in routed if each not in (None, BF16)},
    )
    require_computable(device, precision)
    return precision


def require_computable(device: Device, precision: Precision) -> None:
    own = (*precision.own_weights.values(), *precision.own_experts.values())
    for needed in (precision.weights, precision.experts, precision.kv, BF16, *own):
        if needed.mode not in device.peak_flops:
            hint = ""
            if needed == LUT3:
                hint = "; run `characterize` again" if device.architecture == "rubin" else "; only Rubin's has"
            raise InputError(
                f"{device.name} cannot compute in {needed.name}: "
                f"its tensor_core has no {needed.mode}_macs_per_cycle rate{hint}"
            )


def _engine_picks_inputs(model: Model, stored: Dtype | None) -> bool:
    return model.engine_picks_inputs and stored is not None and "mxfp4" in stored.name


def _mxfp4(device: Device) -> Dtype:
    """A tensor core that reads FP4 multiplies MXFP4 weights with FP8 inputs. The others expand them to BF16."""
    return DTYPES["w4a8_mxfp4_mxfp8" if NVFP4.mode in device.peak_flops else "w4a16_mxfp4"]


def _named_kv(name: str, device: Device) -> Dtype:
    """A GPU from before FP4 expands a 4-bit cache to BF16."""
    kv = cache_dtype(name)
    return _expanded(kv) if kv.name == NVFP4.name and NVFP4.mode not in device.peak_flops else kv


def _expanded(dtype: Dtype) -> Dtype:
    """It is stored as before, and multiplied in BF16."""
    return dtype._replace(mode=BF16.mode, input_bytes=BF16.input_bytes)


def _default_kv(model: Model, device: Device, weights: Dtype) -> Dtype:
    """Each engine's own default is the checkpoint's scheme, or else the model's BF16."""
    if FP8.mode not in device.peak_flops:
        return BF16
    if model.checkpoint_kv:
        return model.checkpoint_kv
    engine, stored = device.settings.engine, model.checkpoint_dtype
    if engine == "trtllm":
        # Weights in another format than the checkpoint's stand for a Model Optimizer export, which has an FP8 cache.
        own = model.stored_params(routed=False) + model.stored_params(routed=True)
        is_export = weights.mode != BF16.mode and weights not in own
        return FP8 if is_export and not _engine_picks_inputs(model, stored) else BF16
    is_indexed = any(isinstance(layer, LatentAttention) and layer.selected for layer in model.sublayers)
    return FP8 if engine == "sglang" and is_indexed and NVFP4.mode in device.peak_flops else BF16


def precision_notes(model: Model, device: Device, precision: Precision) -> Iterator[str]:
    run: dict[bool, Counter[Dtype]] = {False: Counter(), True: Counter()}
    for routed, params in run.items():
        for stored, count in model.stored_params(routed=routed).items():
            dtype = precision.run_dtype(stored, routed=routed)
            params[dtype] += count
            if (
                stored
                and dtype not in (stored, _expanded(stored))
                and not (model.engine_picks_inputs and dtype == _mxfp4(device))
            ):
                why = "as asked" if stored.mode in device.peak_flops else f"since {device.name} cannot compute in that"
                yield f"The checkpoint's {stored.name} weights are priced as {dtype.name}, {why}."
    if len(everything := run[False] + run[True]) > 1 and model.checkpoint_dtype:
        shares = (f"{each.name} {count / everything.total():.1%}" for each, count in everything.most_common())
        yield f"The layers' weights run in several formats: {', '.join(shares)}."
    if _expanded(MXFP8) in everything:
        yield f"{device.name} reads no MX scales, so mxfp8 weights are multiplied in BF16."
    if any(map(_has_integer_inputs, everything)):
        yield "No block computes in integers, so those matmuls are priced at FP8's rate."
    if (kernels := as_multiplied(precision.kv).name) != precision.kv.name:
        yield (
            f"No table times a KV cache in {precision.kv.name}. It is priced as the {kernels} kernels reading fewer "
            "bytes, and expanding them costs nothing."
        )
    yield from borrowed_kernel_notes(run[False], run[True])


def _has_integer_inputs(dtype: Dtype) -> bool:
    """A dtype's name ends with its activations' encoding, unless they stay BF16."""
    return dtype.mode != BF16.mode and dtype.name.rpartition("_")[2].startswith("int")
