"""Reading one weight of a checkpoint, with everything that belongs to it."""

import re
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ....common.errors import InputError, unknown_name
from ....golden.quantise.tensors import Quantised
from .decoding import Decoded, Misfit, Stored, decode_matrix, with_tensor_scale
from .files import Checkpoint, Tensor
from .layouts import BYTE_DTYPES
from .matching import Match, match_layout, require_no_integers
from .scales import SWIZZLE_ROWS, wide_scales

_NARROW = ("float8_", "float6_", "float4_")
_NAMES_SHOWN = 12
_EXPERT_ORDER = (
    "An expert of {} is read as [N, K]. transformers keeps some models' experts, such as gpt-oss's and Llama 4's, "
    "as [K, N]; those must be transposed first."
)


@dataclass(frozen=True)
class Weight:
    data: np.ndarray | Quantised
    """An array if no scale applies to it. A `Quantised` is one matrix."""
    layout: str | None = None
    pre_quant_scale: np.ndarray | None = None
    """AWQ's and SmoothQuant's factor for each of K, which multiplies the layer's input."""
    notes: tuple[str, ...] = ()


def is_narrow(dtype: str) -> bool:
    return dtype.startswith(_NARROW)


def read_weight(checkpoint: Checkpoint, name: str | None = None) -> Weight:
    """`name` is stored or natural, and `NAME[3]` picks an expert. A checkpoint of one weight needs none."""
    expert = None
    if name and name not in checkpoint and (indexed := re.fullmatch(r"(.*)\[(-?\d{1,18})\]", name)):
        name, expert = indexed[1] or None, int(indexed[2])
    name = _stored_name(checkpoint, name)
    try:
        return _read(checkpoint, checkpoint[name], expert)
    except InputError as error:
        place = f"{checkpoint.path}:{name}"
        raise error if place in str(error) else InputError(f"{place}: {error}") from None


def _stored_name(checkpoint: Checkpoint, name: str | None) -> str:
    if name is not None and name in checkpoint:
        return name
    if name is not None and (stored := checkpoint.names_near(name).stored(name)):
        if len(stored) > 1:
            raise InputError(f"{checkpoint.path}: {name} could be {' or '.join(stored)}; name one")
        return stored[0]
    path, choices = checkpoint.path, checkpoint.weights()
    if not choices:
        raise InputError(f"{path} holds no weight")
    if name is None and len(choices) == 1:
        return _stored_name(checkpoint, choices[0])
    more = f" and {len(choices) - _NAMES_SHOWN} more" if len(choices) > _NAMES_SHOWN else ""
    shown = ", ".join(map(repr, choices[:_NAMES_SHOWN])) + more
    if name is None:
        raise InputError(f"{path} holds {len(choices)} tensors; write {path}:NAME with one of {shown}")
    message = str(unknown_name("tensor", name, choices))
    raise InputError(f"{path}: {message.replace(', '.join(choices), shown) if more else message}")


def _read(checkpoint: Checkpoint, weight: Tensor, expert: int | None) -> Weight:
    require_no_integers(weight)
    beside = checkpoint.names_near(weight.name).beside(weight.name)
    needs_scale = is_narrow(weight.dtype) or weight.dtype in BYTE_DTYPES
    if unread := (beside.transforms if needs_scale else []) + beside.pre_quant_scales[1:]:
        raise InputError(f"{unread[0]} looks like a rotation or another part of its product, and is not supported")
    scales = beside.scales if needs_scale else []
    # A symmetric weight may keep a zero point of 0.
    idle = [name for name in scales if name.endswith("zero_point") and _is_zero(checkpoint[name])]
    scales = [name for name in scales if name not in idle]
    match = match_layout(checkpoint, weight, scales + beside.ownerless) if needs_scale else None
    if match:
        # A scale is worked out from the largest magnitude, so beside a scale that adds nothing.
        idle += [name for name in scales + beside.ownerless if name.endswith("_amax") or name in beside.ownerless]
        if not beside.pre_quant_scales and (found := checkpoint.pre_quant_scale_outside(weight)):
            raise InputError(f"{found} belongs to it; name a folder with all its shards, or an index that lists them")
    if match is None:
        _require_expert(weight, expert, 2)
        result = Weight(weight.read(expert), notes=() if expert is None else (_EXPERT_ORDER.format(weight.name),))
    elif unknown := [name for name in scales if name not in (*match.names, *idle)]:
        raise InputError(
            f"{unknown[0]} looks like a scale, zero point or order of its elements, "
            f"and is not understood beside {match.scale.name}; dequantise it first"
        )
    else:
        result = _read_quantised(checkpoint, weight, match, expert)

    notes = [*result.notes, *_notes_on_files(checkpoint, weight)]
    if beside.scales and not needs_scale:
        notes.append(
            f"{weight.name} is {weight.dtype}, so it is taken to hold its real values, "
            f"without {', '.join(beside.scales)}."
        )
    notes += [f"{name} is not used." for name in beside.unused + beside.transforms + idle]
    for name in beside.pre_quant_scales:
        factors, k = checkpoint[name], result.data.shape[-1] if result.data.shape else 1
        own = expert is not None and factors.shape == (weight.shape[0], k)
        result = replace(result, pre_quant_scale=wide_scales(name, factors.read(expert if own else None), k))
    return replace(result, notes=tuple(notes))


def _is_zero(tensor: Tensor) -> bool:
    return not any(tensor.read().tobytes())


def _notes_on_files(checkpoint: Checkpoint, weight: Tensor) -> list[str]:
    notes = list(checkpoint.notes)
    if checkpoint.lacks_shards(weight.path):
        notes.append(f"{weight.path} has no index, so anything that other shards hold for {weight.name} is not used.")
    if checkpoint.config.problem:
        notes.append(f"The checkpoint's config is not used: {checkpoint.config.problem}.")
    if checkpoint.config.rotates:
        notes.append("The checkpoint's transform_config rotates some activations at run time, which is not done here.")
    return notes


def _require_expert(weight: Tensor, expert: int | None, matrix_axes: int) -> None:
    if expert is not None and len(weight.shape) <= matrix_axes:
        raise InputError(f"it has the shape {weight.shape}, which is no stack of matrices; leave out [{expert}]")
    if expert is not None and not 0 <= expert < weight.shape[0]:
        raise InputError(f"it has no expert {expert}; its {weight.shape[0]} are numbered from 0")


def _read_quantised(checkpoint: Checkpoint, weight: Tensor, match: Match, expert: int | None) -> Weight:
    layout, axes = match.layout, match.encodings[0].packing.axes
    if len(weight.shape) not in (axes, axes + 1) or 0 in weight.shape:
        raise InputError(f"a quantised weight must be a matrix or a stack of them, not of shape {weight.shape}")
    _require_expert(weight, expert, axes)
    if len(weight.shape) > axes and expert is None:
        if weight.shape[0] > 1:
            raise InputError(f"it is a stack of {weight.shape[0]} experts; pick one, as in {weight.name}[0]")
        expert = 0

    def part(tensor: Tensor) -> np.ndarray:
        if expert is None or tensor.shape[:1] == weight.shape[:1]:
            array = tensor.read(expert)
        # Experts may share one scale, and ModelOpt drops the first axis of the scales of a stack of one.
        elif prod(tensor.shape) == 1 or weight.shape[0] == 1:
            array = tensor.read()
        else:
            raise InputError(f"{tensor.name} of shape {tensor.shape} does not fit {weight.shape[0]} experts")
        return np.ascontiguousarray(array.T) if layout.transposed else array

    elements = weight.read(expert)
    stored = Stored(
        elements=np.ascontiguousarray(elements.T if layout.transposed else elements),
        scales=part(match.scale),
        scale_name=match.scale.name,
        tables=part(match.tables) if match.tables else None,
        # A stack's scales are swizzled as one matrix, so its experts part only at the edge of a panel.
        may_swizzle=layout.may_swizzle and (expert is None or len(elements) % SWIZZLE_ROWS == 0),
        config=checkpoint.config,
    )
    decoded = _first_that_fits(match, stored)
    quantised, notes = decoded.quantised, decoded.notes
    if tensor := match.tensor_scale:
        scale = wide_scales(tensor.name, part(tensor), 1).item()
        quantised = with_tensor_scale(quantised, tensor.name, scale, reciprocal=layout.reciprocal)
    if layout.transposed:
        notes += (f"{weight.name} is stored as [K, N], and is read transposed.",)
    return Weight(quantised, f"{layout.library} {decoded.name}".strip(), notes=notes)


def _first_that_fits(match: Match, stored: Stored) -> Decoded:
    misfits = []
    for encoding in match.encodings:
        try:
            return decode_matrix(encoding, stored)
        except Misfit as misfit:
            misfits.append(misfit)
    raise misfits[0]
