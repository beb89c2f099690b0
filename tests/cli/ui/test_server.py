"""What the page's server refuses, and how it stops work. These need no browser."""

import json
import signal
import socket
import time
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import psutil
import pytest

from bit2rack.cli.ui.uploads import MAX_UPLOAD_BYTES, Uploads

LONG_RUN = "/rack?requests=10000&osl=65536&rate=0.01"


def ask(server, method, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(server.url).netloc)
    connection.request(method, path, body, headers)
    return connection.getresponse()


def outcome(server, path):
    return [json.loads(line) for line in ask(server, "POST", path)][-1]


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_it_listens_on_loopback_only(server):
    listening = [each.laddr.ip for each in psutil.Process(server.process.pid).net_connections() if not each.raddr]
    assert listening == ["127.0.0.1"]


@pytest.mark.parametrize("method, path", [("GET", "/frontier"), ("POST", "/blocks"), ("POST", "/uploads")])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "localhost:80@other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "other.example", "Origin": "http://other.example"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(server, method, path, headers):
    response = ask(server, method, path, **headers)
    assert (response.status, response.read()[:8]) == (403, b"Refused:")


def test_a_forwarded_port_is_served(server):
    response = ask(server, "GET", "/rack", Host="localhost:9000", Origin="http://localhost:9000")
    assert response.status == 200
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("control", ["model", "system", "trace", "blocks"])
def test_no_path_that_a_request_names_is_opened(server, control):
    secret = server.folder / "secret.toml"
    secret.write_text("hidden = 1")
    for name in (str(secret), secret.name, f"../{secret.name}"):
        refusal = outcome(server, f"/blocks?{control}={quote(name)}")
        assert refusal["control"] == control
        assert refusal["error"].startswith((f"unknown {control}", "this file is not on the server"))
    assert ask(server, "GET", "/secret.toml").status == 404


def test_an_uploads_name_is_no_path(tmp_path):
    folder = tmp_path / "uploads"
    folder.mkdir()
    uploads = Uploads(folder)
    added = [uploads.add("../outside.csv", bytes([n])) for n in range(20)]
    assert [*tmp_path.iterdir()] == [folder]
    assert sorted(folder.iterdir()) == sorted(each.path for each in added[-16:])
    assert uploads.get(added[0].key) is None


def test_a_large_upload_is_refused(server):
    response = ask(server, "POST", "/uploads?name=large.csv", bytes(MAX_UPLOAD_BYTES + 1))
    assert response.status == 413
    assert "16 MiB" in json.load(response)["error"]


@pytest.mark.parametrize(
    "address, control, cause",
    [
        ("/rack?requests=1000000", "requests", "from 1 to 10000"),
        ("/frontier?gpus=100000", "gpus", "from 1 to 576"),
        ("/blocks?isl=nan", "isl", "not nan"),
        ("/blocks?isl=1.5", "isl", "whole number"),
        ("/blocks?isl=many", "isl", "must be a number"),
        ("/blocks?isl=1&isl=2", "isl", "twice"),
        ("/blocks?without=gravity", "without", "unknown without"),
        ("/blocks?islx=5", None, "did you mean 'isl'"),
        ("/rack?prefill=together&kv_link=pcie", "prefill", "kv_link would have no effect"),
        ("/rack?gpus=8&prefill_gpus=8", "prefill_gpus", "none to decode"),
        ("/blocks?system=h100&model=llama-3.1-8b&without=hbm", None, "no Rubin"),
        ("/frontier?model=llama-3.1-8b&gpus=1&max_tpot_ms=0.01", None, "meets max_tpot_ms = 0.01"),
        ("/frontier?model=llama-3.1-8b&gpus=1&mode=disaggregated", None, "of this mode"),
        ("/frontier?model=llama-3.1-8b&gpus=1&point=999", "point", "this frontier has"),
    ],
)
def test_a_bad_choice_is_named(server, address, control, cause):
    refusal = outcome(server, address)
    assert cause in refusal["error"]
    assert refusal["control"] == control


@pytest.mark.parametrize(
    "address, texts",
    [
        ("/frontier?gpus=1&max_tpot_ms=5&power_cap_w=1500", ["on 1 GPU", "5 ms", "no effect on GB200"]),
        ("/rack?system=h100&prefill=cpx&gpus=2&requests=4", ["on CPX: 4 GPUs", "The power is extrapolated"]),
        ("/rack?system=vr-nvl144-cpx&gpus=2&requests=4", ["on CPX: 4 GPUs", "step times are extrapolated"]),
        ("/rack?system=b200&model=deepseek-r1&requests=4", ["prefill: 4 GPUs"]),
    ],
)
def test_a_view_says_what_it_ran(server, address, texts):
    address += "&osl=4" + "&model=llama-3.1-8b" * ("model" not in address)
    *_, shown, done = map(json.loads, ask(server, "POST", address))
    assert done == {"done": True}
    html = "".join(panel["html"] for panel in shown["panels"])
    assert [text for text in texts if text not in html] == []


def test_long_work_shows_progress_and_ends_when_its_request_is_dropped(server):
    children = psutil.Process(server.process.pid).children
    response = ask(server, "POST", LONG_RUN)
    assert next(event for event in map(json.loads, response) if "progress" in event)
    assert eventually(children)
    (worker,) = children()
    worker.suspend()  # so that it cannot end by finishing
    response.close()
    assert eventually(lambda: not children())


def test_an_interrupt_ends_the_server_with_its_work_and_its_uploads(own_server):
    assert ask(own_server, "POST", "/uploads?name=a.csv", b"1,2").status == 200
    assert [*own_server.folder.glob("*/*")]
    response = ask(own_server, "POST", LONG_RUN)
    children = psutil.Process(own_server.process.pid).children
    assert eventually(children)
    workers = children()
    own_server.process.send_signal(signal.SIGINT)
    assert own_server.process.wait() == 0
    response.close()
    assert psutil.wait_procs(workers, 60)[1] == []
    assert [*own_server.folder.iterdir()] == []


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        handler = signal.getsignal(signal.SIGTERM)
        cli("ui", "--port", taken.getsockname()[1], "--no-browser").assert_refused("already in use", "--port 0")
        signal.signal(signal.SIGTERM, handler)
