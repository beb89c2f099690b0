"""Tables of a recurrent layer's convolution and scan, each timed alone. Heads are those of one GPU."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ....common.errors import InputError, look_up
from ....common.table import Count, Row
from ...constants.fitted_layers import ConvolutionDecode, ConvolutionPrefill, ScanDecode, ScanPrefill
from ...costs.device import Device
from ...costs.engine_kernels import SGLANG
from ...costs.recurrent import GATED_DELTA, KIMI_DELTA, ScanShape, convolution, scan
from ...models.dtypes import ACTIVATION_BYTES, FP32_BYTES
from .kind import KernelKind

_CONVOLUTIONS = {"causal_conv1d_fn": "prefill", "causal_conv1d_update": "decode"}
_FITS = (ConvolutionPrefill, ConvolutionDecode, ScanPrefill, ScanDecode)


class _RecurrentRow(Row):
    phase: Literal["prefill", "decode"]
    batch: Count
    seq_tokens: Count
    conv_width: Count


class GatedDeltaRow(_RecurrentRow):
    kernel: str
    k_heads: Count
    k_head_dim: Count
    v_heads: Count
    v_head_dim: Count


class KimiDeltaRow(_RecurrentRow):
    kernel: str
    heads: Count
    head_dim: Count


class MambaRow(_RecurrentRow):
    heads: Count
    head_dim: Count
    state_dim: Count
    groups: Count


def _convolution_s(device: Device, rows: Any, channels: Any) -> Any:
    return convolution(
        device, rows.batch, rows.seq_tokens, channels, rows.conv_width, decode=rows.phase == "decode"
    ).seconds


def _kernel_s(device: Device, rows: Any, scans: dict[str, str], channels: Any, shape: ScanShape) -> Any:
    """`scans` has the phase of each of the table's scan kernels."""
    if (phase := look_up("kernel", rows.kernel, _CONVOLUTIONS | scans)) != rows.phase:
        raise InputError(f"{rows.kernel} is a kernel of {phase}, not of {rows.phase}")
    if rows.kernel in _CONVOLUTIONS:
        return _convolution_s(device, rows, channels)
    return scan(device, rows.batch, rows.seq_tokens, shape, decode=phase == "decode").seconds


class GatedDeltaTable(KernelKind[GatedDeltaRow]):
    name = "gated_delta_net"
    row = GatedDeltaRow
    fits = _FITS

    def notes(self, rows: Sequence[GatedDeltaRow]) -> Iterable[str]:
        if any(row.kernel in _CONVOLUTIONS for row in rows):
            yield "A gated_delta_net row's convolution is over the keys' channels alone; a layer's covers q, k and v."

    def seconds(self, device: Device, rows: Any) -> Any:
        # The timed kernels are inferred to read a BF16 state and write an FP32 one: two in FP32 would beat HBM's peak.
        state_bytes = (ACTIVATION_BYTES + FP32_BYTES) / 2
        shape = ScanShape(GATED_DELTA, rows.v_heads, rows.v_head_dim, rows.k_heads, rows.k_head_dim, state_bytes)
        scans = {"chunk_gated_delta_rule": "prefill", "fused_recurrent_gated_delta_rule": "decode"}
        return _kernel_s(device, rows, scans, rows.k_heads * rows.k_head_dim, shape)


class KimiDeltaTable(KernelKind[KimiDeltaRow]):
    name = "kimi_delta_attention"
    row = KimiDeltaRow
    fits = _FITS
    engine = SGLANG

    def seconds(self, device: Device, rows: Any) -> Any:
        shape = ScanShape(KIMI_DELTA, rows.heads, rows.head_dim, rows.heads, rows.head_dim, FP32_BYTES)
        scans = {"chunk_kda": "prefill", "fused_sigmoid_gating_delta_rule_update": "decode"}
        return _kernel_s(device, rows, scans, 3 * rows.heads * rows.head_dim, shape)


class MambaTable(KernelKind[MambaRow]):
    """The measured times follow the convolution's channels, and in decode are far below one read of the state."""

    name = "mamba2"
    row = MambaRow
    fits = (ConvolutionPrefill, ConvolutionDecode)

    def notes(self, rows: Sequence[MambaRow]) -> Iterable[str]:
        yield "A mamba2 row is the convolution alone, without the scan, so chunk_tokens has no effect."

    def seconds(self, device: Device, rows: Any) -> Any:
        return _convolution_s(device, rows, rows.heads * rows.head_dim + 2 * rows.groups * rows.state_dim)
