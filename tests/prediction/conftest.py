import pytest
import xarray as xr

import pdeloom
from pdeloom.emulator.emulator import Emulator
from pdeloom.training.local import train_here
from tests.evaluation.models import saved
from tests.models.every_model import TINY
from tests.support import last_checkpoint, make_plan


@pytest.fixture(scope="session")
def model_of():
    """Imports some data into `folder`, and trains on them for a few steps."""

    def run(folder, data, history=1, **options):
        dataset = pdeloom.import_data(data, folder / "data", **options)
        plan = make_plan(folder, dataset, model=TINY["lattice"], history=history, horizon=3)
        train_here(plan)
        last = last_checkpoint(plan)
        return saved(Emulator.with_weights(last.model_config, last.weights), folder / "model")

    return run


@pytest.fixture
def predict(cli, tmp_path):
    def run(model, given, *flags, refused=False):
        if isinstance(given, xr.Dataset):
            given.to_netcdf(tmp_path / "in.nc")
            given = tmp_path / "in.nc"
        words = ["predict", model, "--input", given, "--out", tmp_path / "out.nc", *flags]
        if refused:
            return cli.refusal(*words)
        run.warnings = cli.json(*words)["warnings"]
        return xr.load_dataset(tmp_path / "out.nc")

    return run
