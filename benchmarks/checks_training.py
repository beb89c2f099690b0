"""MLPerf's training steps, as predicted today and by the commit that preceded them."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from checks_data import Data, beside, gpu_name, read_rows
from comparison import table

from bit2rack import predict

BLIND_COMMIT = "30af055"
_SOURCE = ("cli", "common", "golden", "rtl", "system_model", "tb")
_PREDICT = "import sys, bit2rack; bit2rack.predict(sys.argv[1], models=sys.argv[2], output=sys.argv[3])"


def predict_blind(steps: Path, models: Path, output: Path) -> None:
    """Runs that commit's source and constants, which it unpacks beside `output`."""
    folder, repository = output.parent, Path(__file__).parents[1]
    archive = subprocess.run(["git", "-C", repository, "archive", BLIND_COMMIT], stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"The blind prediction needs a clone whose history has commit {BLIND_COMMIT}.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    for name in _SOURCE:
        (folder / name).rename(folder / "bit2rack" / name)
    command = [sys.executable, "-c", _PREDICT, steps.resolve(), models.resolve(), output]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, check=True)


def training(data: Data) -> None:
    steps, models = data.table("mlperf_training"), data.folder / "models"
    with TemporaryDirectory() as folder:
        blind, today = Path(folder, "blind.csv"), Path(folder, "today.csv")
        predict_blind(steps, models, blind)
        predict(steps, models=models, output=today)
        pairs = list(zip(read_rows(blind), read_rows(today), strict=True))
    rows = []
    for old, new in pairs:
        ours = (beside(float(row["predicted_step_s"]), float(row["step_s"]), ".2f") for row in (old, new))
        rows.append([gpu_name(new), f"{int(new['gpus']):,}", new["step_s"], *ours])
    table(["GPU", "GPUs", "Measured step, s", f"Blind, by commit `{BLIND_COMMIT}`", "Today"], rows)
