import pytest

from bit2rack import calibrate, estimate, predict
from bit2rack.common.errors import InputError
from bit2rack.system_model.inference.speculation import Speculation

RUN = "b200,vllm,deepseek-r1,nvfp4,1024,1024,8,8"
HEADER = "gpu,engine,model,gemm_dtype,isl,osl,concurrency,tp,spec_tokens,tokens_per_step"


def predicted_tpots(tmp_path, *drafts):
    (tmp_path / "in.csv").write_text("\n".join([HEADER, *(f"{RUN},{each}" for each in drafts)]))
    result = predict(tmp_path / "in.csv", output=tmp_path / "out.csv")
    return [float(line.split(",")[-3]) for line in (tmp_path / "out.csv").read_text().splitlines()[1:]], result


def test_acceptance_falls_with_depth():
    """The three tokens' own chances are 1/2, 1/4 and 1/8."""
    assert Speculation(3, 0.5, 1).tokens_per_step == 1 + 1 / 2 + 1 / 8 + 1 / 64
    assert Speculation(3, 1, 1).tokens_per_step == 4
    flat, falling = (estimate(draft_tokens=3, acceptance_falloff=each) for each in (0, None))
    assert flat.tokens_per_step == pytest.approx(1 + 0.8 + 0.64 + 0.512)
    assert 2.5 < falling.tokens_per_step < flat.tokens_per_step and falling.tpot_ms > flat.tpot_ms
    assert "acceptance_falloff has no effect without draft_tokens." in estimate(acceptance_falloff=1).notes


def test_a_row_drafts_as_estimate_does(tmp_path):
    (plain, fitted, recorded), result = predicted_tpots(tmp_path, "0,", "3,", "3,4")
    assert recorded < fitted < 0.7 * plain
    options = {"system": "b200", "engine": "vllm", "dtype": "nvfp4", "isl": 1024, "concurrency": 8, "tp": 8}
    assert recorded == pytest.approx(estimate(**options, draft_tokens=3, acceptance=1).tpot_ms, rel=1e-5)
    assert any("acceptance that is fitted" in note for note in result.notes)


def test_a_step_yields_no_more_than_its_draft_and_one(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*cannot exceed 1 \+ spec_tokens = 3"):
        predicted_tpots(tmp_path, "2,3.5")


def test_a_table_of_acceptance_sets_the_falloff(tmp_path):
    truth = [Speculation(length, 0.9, 1.5) for length in range(1, 9)]
    rows = [f"mine,{each.draft_tokens},{each.tokens_per_step}" for each in truth]
    (tmp_path / "drafts.csv").write_text("\n".join(["curve,spec_tokens,tokens_per_step", *rows * 10]))
    fitted = calibrate(tmp_path / "drafts.csv", folds=1).calibration
    result = estimate(draft_tokens=8, acceptance=0.9, calibration=fitted)
    assert result.tokens_per_step == pytest.approx(truth[-1].tokens_per_step, rel=0.03)
