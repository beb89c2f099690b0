"""aiconfigurator's timings of kernels and collectives, as the tables that `predict` reads."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from pyarrow import compute

GPU_OF_SYSTEM = {
    "h100_sxm": "h100", "h200_sxm": "h200", "b200_sxm": "b200", "gb200": "gb200", "b300_sxm": "b300", "gb300": "gb300",
}  # fmt: skip
SYSTEMS = "aiconfigurator_core/systems"

_TRTLLM = "trtllm/1.3.0rc20"
_US_PER_MS = 1000
_BYTES_PER_ELEMENT = 2
"""Collectives are sized in elements, and those that are kept have 16 bits."""

pc: Any = compute  # its functions are made on import, so no type checker sees them

Column = str | Callable[[pa.Table], Any]
"""A column of the source by its name, or a function of the source's table."""


def _renamed(name: str, labels: Mapping[str, str]) -> Column:
    def column(source: pa.Table) -> Any:
        cells = source[name].combine_chunks().dictionary_encode()
        return pa.array([labels.get(label, label) for label in cells.dictionary.to_pylist()]).take(cells.indices)

    return column


def _dtype(name: str) -> Column:
    return _renamed(name, {"bfloat16": "bf16"})


def _kv_tokens(source: pa.Table) -> Any:
    """`step` counts the tokens in the cache before the new one."""
    return pc.add(source["isl"], source["step"])


def _bytes(source: pa.Table) -> Any:
    return pc.multiply(source["message_size"], _BYTES_PER_ELEMENT)


class _LeftOut(NamedTuple):
    column: str
    label: str
    reason: str


class _Table(NamedTuple):
    file: str
    """Below each system's folder."""
    columns: dict[str, Column]
    left_out: _LeftOut | None = None
    usual: Any = None
    """Of a table that takes `predict` minutes, the shapes that the shipped constants were fitted on."""


def _within(name: str, least: int, most: int) -> Any:
    return (pc.field(name) >= least) & (pc.field(name) <= most)


_HEADS: dict[str, Column] = {
    "q_heads": "num_heads", "kv_heads": "num_key_value_heads", "head_dim": "head_dim", "window_tokens": "window_size",
}  # fmt: skip
_USUAL_HEADS = _within("q_heads", 4, 128) & _within("kv_heads", 1, 8) & _within("head_dim", 64, 128)
_CACHE: dict[str, Column] = {"kv_dtype": _dtype("kv_cache_dtype"), "batch": "batch_size"}
_MOE_KERNELS = {
    "moe_torch_flow": "default", "moe_torch_flow_cutlass": "cutlass", "moe_torch_flow_min_latency": "min_latency",
}  # fmt: skip
_EXCHANGES = {f"alltoall_{op}": op for op in ("prepare", "dispatch", "combine", "combine_low_precision")}

_TABLES = {
    "gemm": _Table(
        f"gemm/{_TRTLLM}/gemm",
        {"dtype": _dtype("gemm_dtype"), "m": "m", "n": "n", "k": "k"},
        usual=_within("n", 1024, 16384) & _within("k", 1024, 16384),
    ),
    "attention_prefill": _Table(
        f"attention/{_TRTLLM}/context_attention",
        {"attn_dtype": _dtype("attn_dtype"), **_CACHE, "seq_tokens": "isl", **_HEADS},
        usual=_USUAL_HEADS & _within("seq_tokens", 256, 16384),
    ),
    "attention_decode": _Table(
        f"attention/{_TRTLLM}/generation_attention",
        {**_CACHE, "kv_tokens": _kv_tokens, **_HEADS},
        usual=_USUAL_HEADS & _within("kv_tokens", 512, 131072),
    ),
    "mla_prefill": _Table(f"mla/{_TRTLLM}/context_mla", {**_CACHE, "seq_tokens": "isl", "q_heads": "num_heads"}),
    "mla_decode": _Table(f"mla/{_TRTLLM}/generation_mla", {**_CACHE, "kv_tokens": _kv_tokens, "q_heads": "num_heads"}),
    "moe": _Table(
        f"moe/{_TRTLLM}/moe",
        {
            "dtype": _dtype("moe_dtype"),
            "kernel": _renamed("kernel_source", _MOE_KERNELS),
            "routing": "distribution",
            "tokens": "num_tokens",
            "hidden": "hidden_size",
            "expert_inter": "inter_size",
            "topk": "topk",
            "experts": "num_experts",
            "tp": "moe_tp_size",
            "ep": "moe_ep_size",
        },
        _LeftOut("kernel_source", "moe_torch_flow_nongated", "their experts have no gate, which no column can say"),
        usual=pc.field("hidden").isin([2880, 4096, 7168])
        & pc.field("expert_inter").isin([1536, 2048, 2880, 14336])
        & pc.field("topk").isin([2, 4, 8])
        & (pc.field("routing") != "power_law_1.2")
        & _within("tp", 1, 8)
        & _within("ep", 1, 64),
    ),
    "nccl": _Table(
        "comm/nccl/2.29.2/nccl",
        {"op": "op_name", "gpus": "num_gpus", "bytes": _bytes},
        _LeftOut("nccl_dtype", "int8", "they move 8-bit integers, which no column can say"),
    ),
    "fused_allreduce": _Table(f"comm/{_TRTLLM}/custom_allreduce", {"gpus": "num_gpus", "bytes": _bytes}),
    # No later release has this table.
    "moe_alltoall": _Table(
        "comm/trtllm/1.3.0rc10/trtllm_alltoall",
        {
            "kernel": "kernel_source",
            "op": _renamed("op_name", _EXCHANGES),
            "dtype": _dtype("moe_dtype"),
            "ep": "moe_ep_size",
            "tokens_per_rank": "num_tokens",
            "hidden": "hidden_size",
            "topk": "topk",
            "experts": "num_experts",
        },
    ),
}


class Converted(NamedTuple):
    name: str
    content: bytes
    left_out: dict[str, int]
    """How many of the source's rows are not in it, by the reason."""


def kernel_tables(wheel: ZipFile) -> Iterator[Converted]:
    members = set(wheel.namelist())
    for name, table in _TABLES.items():
        parts, dropped = [], 0
        for system, gpu in GPU_OF_SYSTEM.items():
            if (member := f"{SYSTEMS}/data/{system}/{table.file}_perf.parquet") not in members:
                continue
            source = whole = pyarrow.parquet.ParquetFile(pa.BufferReader(wheel.read(member))).read(use_threads=False)
            if table.left_out:
                source = whole.filter(pc.field(table.left_out.column) != table.left_out.label)
            dropped += len(whole) - len(source)
            parts.append(_converted(source, gpu, table.columns))
        rows = pa.concat_tables(parts, promote_options="permissive")
        left_out = {table.left_out.reason: dropped} if table.left_out else {}
        if table.usual is None:
            yield Converted(name, _as_csv(rows), left_out)
            continue
        usual = rows.filter(table.usual)
        yield Converted(name, _as_csv(usual), {f"their shapes are only in full/{name}.csv": len(rows) - len(usual)})
        yield Converted(f"full/{name}", _as_csv(rows), left_out)


def _as_csv(rows: pa.Table) -> bytes:
    content = io.BytesIO()
    content.write(f"{','.join(rows.column_names)}\n".encode())  # Arrow would quote the names
    pyarrow.csv.write_csv(rows, content, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    return content.getvalue()


def _converted(source: pa.Table, gpu: str, columns: Mapping[str, Column]) -> pa.Table:
    cells = {name: source[column] if isinstance(column, str) else column(source) for name, column in columns.items()}
    # Python rounds the exact binary value, so the tables are the same under any version of Arrow.
    latency_us = [round(ms * _US_PER_MS, 3) for ms in source["latency"].to_pylist()]
    return pa.table({"gpu": pa.repeat(gpu, len(source)), **cells, "latency_us": pa.array(latency_us, pa.float64())})
