"""The page in Chromium. Its figures are held to those of the commands that it shows."""

import json
import shlex
from urllib.parse import parse_qs, urlsplit

import pytest

from bit2rack.cli.report.content import figure
from bit2rack.common.blocks_file import shipped_blocks

SMALL = "model=llama-3.1-8b&gpus=8"
HOSTILE = "<script>alert(1)<script><img src=x onerror=alert(2)>'s $(trace).csv"
TRACE = "arrival_s,input_tokens,output_tokens\n" + "".join(f"{n / 10},{900 + 50 * n},{40 + n}\n" for n in range(12))


def settle(page, state="done"):
    page.wait_for_selector("body[data-state=done], body[data-state=refused]")
    assert page.get_attribute("body", "data-state") == state, page.locator(".error").all_text_contents()


def visit(page, address):
    page.goto(address)
    settle(page)


def tiles(page, panel):
    found = page.locator(f"#{panel} .tiles div").all()
    return {tile.locator("span").inner_text(): tile.locator("strong").inner_text() for tile in found}


def commands(page, panel):
    return page.locator(f"[id='{panel}'] .command code").all_text_contents()


def query(page):
    return parse_qs(urlsplit(page.url).query)


def upload(page, control, name, text):
    with page.expect_response("**/uploads?*"):
        page.set_input_files(f"#{control}", {"name": name, "mimeType": "text/plain", "buffer": text.encode()})


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a command as the page shows it, in a folder where a test can leave the file that it uploaded."""
    monkeypatch.chdir(tmp_path)
    return lambda command: cli(*shlex.split(command)[1:], "--json").json


def click_point(page, series, index):
    """With the mouse, where the first chart draws it."""
    box = page.locator("#frontier .scatterlayer .trace").nth(series).locator(".point").nth(index).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.wait_for_selector("#frontier .hovertext")
    page.mouse.click(x, y)
    page.wait_for_url("**point=*")
    settle(page)


def test_the_frontier_stands_beside_blackwells_and_a_click_explains_a_point(page, run, tmp_path):
    visit(page, f"frontier?{SMALL}&mode=aggregated")
    own, beside = map(run, commands(page, "frontier"))
    assert (own["system"], beside["system"], own["model"]) == ("vr-nvl72", "gb200-nvl72", "llama-3.1-8b")
    drawn = page.locator("#frontier [data-figure]").first.evaluate("chart => chart.data")
    for series, swept in zip(drawn, (own, beside), strict=False):
        assert series["y"] == pytest.approx([point["tokens_per_s_per_gpu"] for point in swept["frontier"]], rel=1e-4)
        assert series["x"] == pytest.approx([point["tokens_per_s_per_user"] for point in swept["frontier"]], rel=1e-4)
    assert tiles(page, "layout")["tokens/s per GPU"] == figure(own["best"]["tokens_per_s_per_gpu"])
    assert "Extrapolated" in page.inner_text("#layout .status")

    click_point(page, series=1, index=len(beside["frontier"]) // 2)
    assert query(page)["side"] == ["beside"]
    point, shown = beside["frontier"][int(query(page)["point"][0]) - 1], tiles(page, "layout")
    assert point != beside["best"]
    assert shown["tokens/s per GPU"] == figure(point["tokens_per_s_per_gpu"])
    assert shown["ms TTFT"] == figure(point["ttft_ms"])
    assert page.locator("#layout .tray i.first").count() == point["workers"]
    explained = run(*commands(page, "time"))
    assert explained["tpot_ms"] == pytest.approx(point["tpot_ms"])
    assert f"Decode: {figure(explained['tpot_ms'])} ms" in page.inner_text("#time")

    page.reload()
    settle(page)
    assert tiles(page, "layout") == shown

    (tmp_path / "mine.csv").write_text(TRACE)
    upload(page, "trace", "mine.csv", TRACE)
    page.wait_for_url("**trace=*")
    settle(page)
    assert page.is_disabled("#isl")
    assert "point" not in query(page)
    assert "--lengths mine.csv" in commands(page, "layout")[0]
    best = run(*commands(page, "layout"))["best"]
    assert (
        tiles(page, "layout")["tokens/s per GPU"] == figure(best["tokens_per_s_per_gpu"]) != shown["tokens/s per GPU"]
    )


def test_the_racks_pools_link_and_power_move_its_latency_and_joules(page, run):
    def served():
        settle(page)
        result, shown = run(*commands(page, "rack")), tiles(page, "rack")
        assert shown["ms median TTFT"] == figure(result["ttft_ms"]["p50"])
        assert shown["ms median TPOT"] == figure(result["tpot_ms"]["p50"])
        assert shown["joules per token"] == figure(result["joules_per_token"])
        return result

    def loads(pool):
        cells = page.locator(f"#rack .tray i.first.{pool}")
        return cells.evaluate_all("cells => cells.map(cell => Number(cell.style.getPropertyValue('--load')))")

    page.goto(f"rack?{SMALL}&osl=16&requests=100")
    assert page.get_attribute("[data-name=requests]", "data-default") == "1500"
    first = served()
    page.locator("[data-name=prefill_gpus] [type=range]").fill("6")
    split = served()
    assert [pool["gpus"] for pool in split["pools"]] == [6, 2]
    assert split["ttft_ms"]["p50"] < first["ttft_ms"]["p50"]
    assert f"a moment ago: {figure(first['ttft_ms']['p50'])}" in page.inner_text("#rack .tiles")
    assert page.locator("#rack .tray").count() == 2
    for pool in split["pools"]:
        assert loads(pool["role"]) == pytest.approx(pool["worker_utilisation"], abs=1e-3)
    drawn = page.locator("#serving [data-figure]").nth(2).evaluate("chart => chart.data[0].y")
    assert drawn == pytest.approx(
        [each["joules_per_token"] for each in split["intervals"] if each["output_tokens"]], 1e-4
    )

    page.select_option("#kv_link", "pcie")
    page.fill("#power_cap_w", "1200")
    capped = served()
    assert capped["kv_link"] == "pcie"
    assert capped["pools"][0]["mean_clock_share"] < split["pools"][0]["mean_clock_share"]

    page.select_option("#prefill", "cpx")
    assert served()["pools"][0]["gpu"] == "Rubin CPX"
    assert page.locator("#rack .tray i.cpx").count() == 6

    good, address = tiles(page, "rack"), page.url
    page.select_option("#kv_link", "nvlink")
    settle(page, "refused")
    assert "nvlink does not join" in page.inner_text("#kv_link-error")
    assert (tiles(page, "rack"), page.url) == (good, address)
    page.fill("#draft_tokens", "1")
    settle(page, "refused")
    assert "nvlink does not join" in page.inner_text("#kv_link-error")
    assert "draft_tokens=1" in page.get_by_role("link", name="Blocks").get_attribute("href")

    page.go_back()
    settle(page)
    assert page.input_value("#prefill") == "main"
    assert page.inner_text("#kv_link-error") == ""
    assert tiles(page, "rack")["joules per token"] == figure(capped["joules_per_token"])


def test_tokens_a_second_follow_a_block_a_blocks_file_and_each_mechanism(page, run, tmp_path):
    def rate(*words):
        page.locator("#estimate .command", has_text=words[-1]).wait_for()
        command = commands(page, "estimate")[0]
        assert all(word in command for word in words)
        result = run(command)["tokens_per_s_per_gpu"]
        assert tiles(page, "estimate")["tokens/s per GPU"] == figure(result)
        return result

    visit(page, "blocks?model=llama-3.1-8b")
    shipped = rate("estimate")
    name = "tensor_core.fp4_macs_per_cycle"
    page.get_by_text("tensor_core", exact=True).click()
    assert page.get_attribute(f"[id='{name}']", "placeholder") == "8192"
    page.locator(f"[data-name='{name}'] [type=range]").fill("-3")
    slower = rate(f"--assume {name}=1024")
    assert slower < 0.9 * shipped
    assert f"Assumed: {name} is 1,024" in page.inner_text("#estimate")
    page.fill(f"[id='{name}']", "")

    entry = shipped_blocks("rubin").blocks["tensor_core"].model_dump()
    entry["rates"]["fp4_macs_per_cycle"] = 1024
    text = json.dumps({"version": 1, "blocks": {"tensor_core": entry}})
    (tmp_path / "slow.json").write_text(text)
    upload(page, "blocks", "slow.json", text)
    assert rate("--blocks slow.json") == slower
    assert page.get_attribute(f"[id='{name}']", "placeholder") == "1024"
    page.locator("[data-name=blocks]").get_by_text("Remove").click()

    page.get_by_label("HBM bandwidth").uncheck()
    without_one = rate("--without hbm")
    for box in page.locator("[data-name=without] input").all():
        box.uncheck()
    page.wait_for_url("**without=nvlink*")
    assert len(query(page)["without"]) == 7
    assert rate("--without doubled_k", "--without nvlink") < without_one < shipped

    settle(page)
    changed, usual = (run(command)["best"]["tokens_per_s_per_gpu"] for command in commands(page, "whole rack"))
    assert f"peaks at {changed / usual:.2f} times" in page.inner_text("[id='whole rack'] h2")
    assert "without=hbm" in page.get_by_role("link", name="Rack").get_attribute("href")


def test_names_stay_text_and_a_narrow_window_needs_no_sideways_scrolling(page, run, tmp_path):
    page.set_viewport_size({"width": 768, "height": 900})
    page.goto("rack?model=<script>alert(3)</script>")
    settle(page, "refused")
    assert "unknown model '<script>alert(3)</script>'" in page.inner_text("#model-error")

    visit(page, f"rack?{SMALL}&requests=12&osl=4")
    upload(page, "trace", HOSTILE, "no,requests\n1,2\n")
    page.wait_for_selector("#trace-error:not(:empty)")
    assert HOSTILE in page.inner_text("#trace-error")

    (tmp_path / HOSTILE).write_text(TRACE)
    upload(page, "trace", HOSTILE, TRACE)
    page.wait_for_url("**trace=*")
    settle(page)
    assert f"The workload is {HOSTILE}." in page.inner_text("#serving .lead")
    assert page.locator("body script, body img").count() == 0
    assert tiles(page, "rack")["joules per token"] == figure(run(*commands(page, "rack"))["joules_per_token"])
    for part in ("html", "form", "main"):
        assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth"), part
