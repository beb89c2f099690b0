"""`data` against a server on the loopback, and against a made-up wheel that pip finds in a folder."""

import csv
import hashlib
import io
import socket
import threading
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet
import pytest

import bit2rack
from bit2rack.cli.data import api, download, sources

REPOSITORIES = sources.repositories()
TRACE = b"TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-01 00:00:00,10,2\n"
CODE, CONV = Path("data/traces/azure_llm_2023_code.csv"), Path("data/traces/azure_llm_2023_conv.csv")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder="data"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def data_files():
    return {path for path in files_in() if not path.name.startswith((".bit2rack-data", "NOTICE"))}


def pin(monkeypatch, server, content_of):
    """The real repositories, each with its first two files, whose contents are made up."""
    pinned = []
    for repository in REPOSITORIES:
        contents = {name: content_of(name) for name in list(repository.files)[:2]}
        hashes = {name: (len(each), hashlib.sha256(each).hexdigest()) for name, each in contents.items()}
        pinned.append(replace(repository, files=hashes))
        below = f"/{repository.name}/{repository.commit}/{repository.remote_folder}"
        server.files |= {f"{below}/{name}": each for name, each in contents.items()}
    monkeypatch.setattr(sources, "repositories", lambda: pinned)


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(files={}, asked=[], missing_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            content = state.files.get(self.path, b"")
            self.send_response(200 if self.path in state.files else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) - state.missing_bytes])

        def log_message(self, *_):
            pass

    pin(monkeypatch, state, lambda name: TRACE + name.encode())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setattr(sources, "GITHUB_FILES", state.url)
        state.conv = next(path for path in state.files if path.endswith("_conv.csv"))
        yield state
        http.shutdown()


def test_the_pins_are_those_of_the_reference_list(shared):
    with (shared / "downloads.csv").open() as file:
        listed = [
            (row["set"], f"{row['github_repository']}/{row['commit']}/{row['path']}", int(row["bytes"]), row["sha256"])
            for row in csv.DictReader(file)
        ]
    assert [
        (each.set, pin.remote_path, pin.size_bytes, pin.sha256) for each in REPOSITORIES for pin in each.pins
    ] == listed


def test_sets_are_fetched_once_with_their_licences(cli, server):
    first = cli("data", "silicon", "traces", "cells", "--mirror", f"{server.url}/", "--json")
    assert first.status == 0
    assert set(map(Path, first.json["files"])) == files_in().keys() - {Path("data/.bit2rack-data.json")}
    assert first.json["written"] == first.json["files"]
    assert Path("data/vectors/silicon/model_validation/A100/bf16/a_A100_bf16.txt") in data_files()
    assert CONV.read_bytes() == server.files[server.conv]
    assert f"Fetching traces/{CONV.name}" in first.err
    assert "CC-BY-4.0" in Path("data/traces/NOTICE-AzurePublicDataset.txt").read_text()

    CONV.unlink()
    assert bit2rack.data("traces").written == [CONV]
    server.asked.clear()
    again = cli("data", "traces", "cells")
    assert (again.status, again.err, server.asked) == (0, "", [])
    assert all(text in again.out for text in ("Microsoft", "CC-BY-4.0", "BSD-3-Clause", "0 written"))


@pytest.mark.parametrize(
    ("content", "cause"), [(b"other", "not the pinned"), (TRACE * 2, "longer than its pinned"), (None, "404")]
)
def test_a_wrong_file_is_not_kept_and_the_next_run_goes_on(server, content, cause):
    right = server.files.pop(server.conv)
    if content:
        server.files[server.conv] = content
    with pytest.raises(bit2rack.InputError, match=f"_conv.csv.*{cause}"):
        bit2rack.data("traces")
    assert data_files() == {CODE}
    server.files[server.conv] = right
    assert CODE not in bit2rack.data("traces").written
    assert CONV.read_bytes() == right


def test_a_broken_connection_leaves_the_users_file_even_with_force(server):
    CODE.parent.mkdir(parents=True)
    CODE.write_text("mine")
    server.missing_bytes = 5
    with pytest.raises(bit2rack.InputError, match="cannot fetch"):
        bit2rack.data("traces", force=True)
    assert files_in() == {CODE: b"mine"}


def test_a_dead_server_is_named_without_its_password(cli, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = cli("data", "cells", "--mirror", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
    assert (outcome.status, outcome.out, files_in()) == (2, "", {})
    assert "Connection refused" in outcome.err
    assert "secret" not in outcome.err


def test_an_interrupt_leaves_no_half_file(server, monkeypatch):
    def interrupt_the_trace(descriptor):
        if CODE.name in Path(f"/proc/self/fd/{descriptor}").readlink().name:
            raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt_the_trace)
    with pytest.raises(KeyboardInterrupt):
        bit2rack.data("traces")
    assert data_files() == set()


def test_a_users_file_is_replaced_only_with_force(cli, server):
    bit2rack.data("traces")
    CONV.write_text("mine")
    server.asked.clear()
    cli("data", "silicon", "traces").assert_refused(str(CONV), "--force")
    assert (CONV.read_text(), server.asked) == ("mine", [])
    assert f"Replaced {CONV}" in cli("data", "traces", "--force").out
    assert CONV.read_bytes() == server.files[server.conv]


def test_our_own_outdated_file_needs_no_force(server, monkeypatch):
    bit2rack.data("traces")
    pin(monkeypatch, server, lambda _: TRACE)
    assert bit2rack.data("traces").notes == []
    assert CONV.read_bytes() == TRACE


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trace"], "did you mean 'traces'"),
        (["traces", "--mirror", "localhost"], "http://"),
        (["traces", "--mirror", "http://[::1"], "http://"),
        (["traces", "-o", "a file"], "a file is not a directory"),
        (["traces", "-o", ""], "name is empty"),
    ],
)
def test_bad_arguments_are_refused(cli, server, arguments, cause):
    Path("a file").touch()
    cli("data", *arguments).assert_refused(cause)
    assert server.asked == []


def test_a_missing_extra_is_named_before_any_download(cli, server, monkeypatch):
    monkeypatch.setattr(api, "find_spec", lambda name: None if name == "pyarrow" else name)
    cli("data").assert_refused("pyarrow", "bit2rack[data]")
    assert server.asked == []


RUN = {
    "silicon_data_source": "db-dump/1; silicon_concurrency=8; measured=2026-01-02T00:00:00Z", "backend": "vllm",
    "backend_version": "1.0", "model_path": "openai/gpt-oss-120b", "system": "h200_sxm", "mode": "agg", "isl": 100,
    "osl": 10, "gemm_quant_mode": "nvfp4", "moe_quant_mode": "nvfp4", "silicon_ttft_ms": 50.12345,
    "silicon_tpot_ms": 5, "batch_size": 4.0, "prefill_batch_size": 1.0, "decode_batch_size": 3.0,
    "prefill_num_workers": 1.0, "decode_num_workers": 2.0,
    **{
        f"{pool}{name}_size": size
        for pool in ("", "prefill_", "decode_")
        for name, size in {"tp": 1.0, "pp": 1.0, "attention_dp": 2.0, "moe_tp": 1.0, "moe_ep": 2.0}.items()
    },
}  # fmt: skip
RUNS = [
    RUN,
    RUN | {"model_path": "openai/the-same-run"},
    RUN | {"mode": "disagg", "decode_num_workers": ""},
    RUN | {
        "mode": "disagg", "model_path": "nvidia/Qwen3-32B-NVFP4", "gemm_quant_mode": "", "prefill_attention_dp_size": 0,
        "silicon_data_source": "source_file=/x/aic-auto-gap-analysis/a.csv",
    },
]  # fmt: skip
CACHE = {"kv_cache_dtype": "fp8", "batch_size": 2, "num_heads": 16}
HEADS = CACHE | {"num_key_value_heads": 4, "head_dim": 128, "window_size": 0}
EXPERTS = {"moe_dtype": "fp8", "num_tokens": 3, "hidden_size": 7168, "topk": 8, "num_experts": 256, "moe_ep_size": 4}
MOE = EXPERTS | {"distribution": "balanced", "inter_size": 2048, "moe_tp_size": 1}
COLLECTIVE = {"op_name": "all_gather", "num_gpus": 4, "message_size": 1000}
KERNELS = {
    "gemm/trtllm/1.3.0rc20/gemm": [{"gemm_dtype": "bfloat16", "m": 1, "n": n, "k": 2048} for n in (1024, 32)],
    "gemm/trtllm/1.2.0/gemm": [{"gemm_dtype": "bfloat16", "m": 9, "n": 9, "k": 9}],
    "attention/trtllm/1.3.0rc20/context_attention": [HEADS | {"attn_dtype": "bfloat16", "isl": 512}],
    "attention/trtllm/1.3.0rc20/generation_attention": [HEADS | {"isl": 1, "step": 511}],
    "mla/trtllm/1.3.0rc20/context_mla": [CACHE | {"isl": 512}],
    "mla/trtllm/1.3.0rc20/generation_mla": [CACHE | {"isl": 1, "step": 511}],
    "moe/trtllm/1.3.0rc20/moe": [MOE | {"kernel_source": f"moe_torch_flow_{x}"} for x in ("cutlass", "nongated")],
    "comm/nccl/2.29.2/nccl": [COLLECTIVE | {"nccl_dtype": dtype} for dtype in ("half", "int8")],
    "comm/trtllm/1.3.0rc20/custom_allreduce": [COLLECTIVE],
    "comm/trtllm/1.3.0rc10/trtllm_alltoall": [
        EXPERTS | {"kernel_source": "NVLinkTwoSided", "op_name": "alltoall_dispatch"}
    ],
}
CONVERTED = {
    "gemm": "gb200,bf16,1,1024,2048,12.346",
    "attention_prefill": "gb200,bf16,fp8,2,512,16,4,128,0,12.346",
    "attention_decode": "gb200,fp8,2,512,16,4,128,0,12.346",
    "mla_prefill": "gb200,fp8,2,512,16,12.346",
    "mla_decode": "gb200,fp8,2,512,16,12.346",
    "moe": "gb200,fp8,cutlass,balanced,3,7168,2048,8,256,1,4,12.346",
    "nccl": "gb200,all_gather,4,2000,12.346",
    "fused_allreduce": "gb200,4,2000,12.346",
    "moe_alltoall": "gb200,NVLinkTwoSided,dispatch,fp8,4,3,7168,8,256,12.346",
    "serving_aggregated": "2026-01-02,h200,vllm,1.0,openai--gpt-oss-120b,bf16,w4a16_mxfp4,100,10,8,"
    "1,1,2,1,2,0.2,50.123,5.0",
    "serving_disaggregated": ",h200,vllm,1.0,Qwen--Qwen3-32B,bf16,,100,10,12,1,1,1,1,1,,,2,3,1,1,2,,,0.0,50.123,5.0",
}


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """It has the real one's name, layout and tags. Pip may look in its folder alone."""
    path = tmp_path / "wheels/aiconfigurator_core-0.12.0-cp311-abi3-manylinux_2_28_x86_64.whl"
    path.parent.mkdir()
    with ZipFile(path, "w") as archive:
        about = "aiconfigurator_core-0.12.0.dist-info"
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: aiconfigurator-core\nVersion: 0.12.0\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        archive.writestr("aiconfigurator_core/__init__.py", "raise SystemExit('its code ran')")
        configs = "aiconfigurator_core/model_configs"
        archive.writestr(f"{configs}/openai--gpt-oss-120b_config.json", '{"num_local_experts": 128}')
        archive.writestr(f"{configs}/Qwen--Qwen3-32B_config.json", "{}")
        archive.writestr(f"{configs}/Qwen--Qwen3-32B_hf_quant_config.json", '{"quantization": {}}')
        for name, rows in KERNELS.items():
            table, content = pa.Table.from_pylist([row | {"latency": 0.0123456} for row in rows]), io.BytesIO()
            pyarrow.parquet.write_table(table, content)
            archive.writestr(f"aiconfigurator_core/systems/data/gb200/{name}_perf.parquet", content.getvalue())
        lines = [RUN.keys(), *(run.values() for run in RUNS)]
        text = "\n".join(",".join(map(str, line)) for line in lines)
        archive.writestr("aiconfigurator_core/systems/silicon_sample.csv", text)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(path.parent))
    return path


@pytest.fixture
def pinned_wheel(wheel, monkeypatch):
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    monkeypatch.setattr(sources, "AICONFIGURATOR", sources.AICONFIGURATOR._replace(sha256=sha256))
    return wheel


def test_with_no_set_all_are_fetched_and_predict_reads_the_tables(cli, server, pinned_wheel):
    Path("pip.py").write_text("raise SystemExit('a file in the current folder stood in for pip')")
    result = bit2rack.data()
    assert {source.set for source in result.sources} == {"silicon", "traces", "cells", "measured"}
    tables = {path.stem: path for path in Path("data/measured").glob("*.csv")}
    assert {name: path.read_text().partition("\n")[2].strip() for name, path in tables.items()} == CONVERTED
    for name, path in tables.items():
        prediction = bit2rack.predict(path)
        assert (prediction.kind, prediction.answered) == (name, 1)
    assert bit2rack.predict("data/measured/full/gemm.csv").answered == 2
    left_out = ["gemm.csv", "full/moe.csv", "nccl.csv", "serving_aggregated.csv", "serving_disaggregated.csv"]
    assert [note.split()[0] for note in result.notes] == left_out
    assert result.notes[0] in Path("data/measured/NOTICE-aiconfigurator.txt").read_text()
    assert Path("data/models/Qwen--Qwen3-32B/hf_quant_config.json").read_text() == '{"quantization": {}}'

    pinned_wheel.unlink()
    assert bit2rack.data() == replace(result, written=[])
    assert "--mirror had no effect" in cli("data", "measured", "--mirror", server.url).out
    tables["gemm"].write_text("mine")
    cli("data", "measured").assert_refused("gemm.csv", "--force")


def test_a_users_table_stops_the_conversion_and_a_lost_one_comes_back(wheel, monkeypatch):
    monkeypatch.setattr(download, "download_wheel", lambda _: ZipFile(wheel))
    table = Path("data/measured/nccl.csv")
    table.parent.mkdir(parents=True)
    table.write_text("mine")
    with pytest.raises(bit2rack.InputError, match=r"nccl\.csv differs"):
        bit2rack.data("measured")
    assert files_in() == {table: b"mine"}
    bit2rack.data("measured", force=True)
    table.unlink()
    assert bit2rack.data("measured").written == [table]


def test_a_wheel_with_another_hash_is_not_read(wheel):
    with pytest.raises(bit2rack.InputError, match=f"{wheel.name} has the SHA-256 hash"):
        bit2rack.data("measured")
    assert files_in() == {}


def test_pips_failure_is_one_message(wheel):
    wheel.unlink()
    with pytest.raises(bit2rack.InputError, match=r"pip could not download aiconfigurator-core.*No matching distrib"):
        bit2rack.data("measured")
    assert files_in() == {}


def rows_of(path, columns):
    def value(cell):
        return float(cell) if cell.replace(".", "", 1).isdigit() else cell

    with path.open() as file:
        yield from (tuple(value(row[column]) for column in columns) for row in csv.DictReader(file))


@pytest.mark.signoff
def test_every_reference_row_is_in_the_real_wheels_tables(shared):
    """The other rows are held out, so they are only passed over."""
    bit2rack.data("measured")
    for name in CONVERTED:
        ours, theirs = Path(f"data/measured/{name}.csv"), shared / f"measured/{name}.csv"
        # aiconfigurator's own predictions are not in its wheel.
        columns = [each for each in theirs.read_text().partition("\n")[0].split(",") if not each.startswith("aic_")]
        wanted = Counter(rows_of(theirs, columns))
        assert wanted
        assert wanted - Counter(row for row in rows_of(ours, columns) if row in wanted) == Counter(), name
        for model in {row[columns.index("model")] for row in wanted if "model" in columns}:
            config = f"models/{model}/config.json"
            assert Path("data", config).read_bytes() == (shared / config).read_bytes()
