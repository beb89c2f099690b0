"""Finding a weight's row in the table of layouts, or saying why it has none."""

from dataclasses import dataclass

from ....common.errors import InputError
from .files import Checkpoint, Tensor
from .layouts import BYTE_DTYPES, LAYOUTS, WIDE_DTYPES, Encoding, Layout
from .names import natural_name, spelt

_INTEGER_FORMATS = "integer formats, such as INT8, INT4, GPTQ, AWQ and bitsandbytes, are not supported"


@dataclass(frozen=True)
class Match:
    layout: Layout
    encodings: list[Encoding]
    """Those whose dtypes fit."""
    scale: Tensor
    tensor_scale: Tensor | None
    tables: Tensor | None

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in (self.scale, self.tensor_scale, self.tables) if tensor]


def match_layout(checkpoint: Checkpoint, weight: Tensor, scales: list[str]) -> Match | None:
    """None for floats with no scale anywhere. `scales` are the tensors that look like its scales."""
    natural, lacking = natural_name(weight.name), []
    for layout in LAYOUTS:
        scale = spelt(layout.scale, natural)
        if spelt(layout.elements, natural) != weight.name or scale is None or scale not in checkpoint:
            continue
        if layout.transposed and len(weight.shape) != 3:
            continue
        tensor = checkpoint[scale]
        encodings = [x for x in layout.encodings if weight.dtype in x.element_dtypes and tensor.dtype in x.scale_dtypes]
        others = [spelt(layout.tensor_scale, natural), spelt(layout.tables, natural)]
        missing = [name for name in others if name and name not in checkpoint]
        if encodings and not missing:
            tensor_scale, tables = (checkpoint[name] if name else None for name in others)
            _require_plain_order(checkpoint, layout, encodings[0], weight)
            return Match(layout, encodings, tensor, tensor_scale, tables)
        if encodings:
            lacking.append(f"as {layout.library} {encodings[0].name} it needs {missing[0]}, which is not there")
    if lacking:
        raise InputError(lacking[0])
    if scales:
        raise _not_understood(checkpoint, weight, scales)
    _require_no_scale_elsewhere(checkpoint, weight)
    if weight.dtype in BYTE_DTYPES:
        raise InputError(
            f"the dtype {weight.dtype} is read only as packed elements beside their scales, "
            f"such as {_usual_scales(weight.name)}; {_INTEGER_FORMATS}"
        )
    return None


def require_no_integers(weight: Tensor) -> None:
    """Bytes may hold FP4, but words of a weight are GPTQ's, AWQ's or compressed-tensors' packed integers."""
    if weight.dtype not in BYTE_DTYPES and weight.dtype.lower().startswith(("i", "u")):
        raise InputError(f"it has the unsupported dtype {weight.dtype}; {_INTEGER_FORMATS}")


def _usual_scales(stored: str) -> str:
    natural = natural_name(stored)
    layout = next((each for each in LAYOUTS if spelt(each.elements, natural) == stored), LAYOUTS[0])
    return " and ".join(filter(None, (spelt(layout.scale, natural), spelt(layout.tensor_scale, natural))))


def _not_understood(checkpoint: Checkpoint, weight: Tensor, scales: list[str]) -> InputError:
    tensors = [checkpoint[name] for name in scales]
    shown = ", ".join(f"{tensor.name} ({tensor.dtype})" for tensor in tensors)
    integers = weight.dtype in BYTE_DTYPES and any(tensor.dtype in WIDE_DTYPES for tensor in tensors)
    advice = _INTEGER_FORMATS if integers else "dequantise it first"
    return InputError(f"no known layout has a weight of {weight.dtype} beside {shown}; {advice}")


def _require_no_scale_elsewhere(checkpoint: Checkpoint, weight: Tensor) -> None:
    advice = "name a folder with all its shards, or an index that lists them"
    if found := checkpoint.scale_outside(weight):
        raise InputError(f"it has no scale here, but {found} may be its scale; {advice}")
    if checkpoint.lacks_shards(weight.path):
        raise InputError(f"it has no scale here, but another shard may hold one; {advice}")
    if weight.dtype in BYTE_DTYPES:
        return
    if stray := checkpoint.stray_scales(weight.name):
        raise InputError(f"it has no scale by a known name, but {min(stray)} may be its scale; dequantise it first")
    if checkpoint.config.fp8_tiles:
        raise InputError("it has no scale here, though the checkpoint's config gives FP8 weights scales by tile")


def _require_plain_order(checkpoint: Checkpoint, layout: Layout, encoding: Encoding, weight: Tensor) -> None:
    """Some files have the names and shapes of a known layout, and only their metadata or config shows otherwise."""
    if len(weight.shape) == 3 and "fbgemm_fp8" in checkpoint.config.methods:
        raise InputError("fbgemm_fp8 stores its experts as [K, N], under scales that are not supported")
    if layout.library == "ModelOpt" and encoding.scale_format and "_quantization_metadata" in weight.metadata:
        raise InputError("its file has ComfyUI's _quantization_metadata, so its scales may be swizzled or not")
    if layout.library == "torchao" and '"fp6_e' in weight.metadata.get(natural_name(weight.name), ""):
        raise InputError("torchao's MXFP6 is not supported")
