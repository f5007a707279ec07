"""Faults in a run on the local stack. Each must end where an undisturbed run does."""

import signal
import time

import pytest

from pdeloom.tracking.server import connect
from tests.faults.driver import STEPS, Experiment, train_workers, until

pytestmark = [pytest.mark.integration, pytest.mark.slow]

OUTAGE_SECONDS = 30


@pytest.fixture
def experiment(exported, s3_bucket, tmp_path):
    experiment = Experiment(tmp_path, s3_bucket)
    yield experiment
    experiment.end_all()
    until(lambda: not train_workers(exported.process("ray")), 60)


def test_a_killed_worker(experiment, exported):
    driver = experiment.start("--workers", 2)
    driver.reach(10)
    train_workers(exported.process("ray"))[-1].kill()
    experiment.assert_undisturbed()
    assert "A worker was lost" in driver.log


def test_workers_killed_during_an_upload(experiment, exported):
    driver = experiment.start("--workers", 2, "checkpoint_every=1")
    driver.reach(10)
    workers, checkpoints = train_workers(exported.process("ray")), driver.checkpoints

    def caught_uploading():
        for worker in workers:
            worker.suspend()
        time.sleep(0.3)
        if checkpoints.folder(checkpoints.steps()[-1] + 1).children():
            return True
        for worker in workers:
            worker.resume()
        return False

    driver.wait_for(caught_uploading)
    whole = checkpoints.steps()[-1]
    for worker in workers:
        worker.kill()
    experiment.assert_undisturbed()
    assert f"Resuming from step {whole}:" in driver.log


def test_a_killed_driver_whose_newest_checkpoint_is_then_truncated(experiment, exported, cli):
    driver = experiment.start("--workers", 2)
    driver.reach(20)
    driver.process.kill()
    until(lambda: not train_workers(exported.process("ray")), 120)
    assert cli.json("sync")["killed"] == [driver.run_id]
    assert connect().get_run(driver.run_id).info.status == "KILLED"
    *_, before, newest = driver.checkpoints.steps()
    file = driver.checkpoints.folder(newest) / "weights.safetensors"
    file.write(file.read()[:1000])
    resumed = experiment.resume()
    experiment.assert_undisturbed()
    assert "is damaged" in resumed.log
    assert f"Resuming from step {before}:" in resumed.log


def test_one_run_over_changing_worker_counts_and_zero_stages(experiment):
    driver, step = experiment.start("--workers", 2, "zero_stage=2"), 0
    for workers, stage in [(1, 2), (2, 3), (1, 3), (2, 2)]:
        driver.reach(step + 1)
        driver.process.send_signal(signal.SIGTERM)
        assert driver.process.wait(120) == 1, driver.log
        step = driver.checkpoints.steps()[-1]
        assert f"Stopped at step {step}" in driver.log
        driver = experiment.resume("--workers", workers, f"zero_stage={stage}")
    experiment.assert_undisturbed()
    assert f"Resuming from step {step}: 2 cpu" in driver.log


def test_s3_stopped(experiment, exported):
    driver = experiment.start("--workers", 2)
    driver.reach(10)
    exported.stop("s3")
    time.sleep(OUTAGE_SECONDS)
    assert f"step {STEPS}/" not in driver.log
    exported.start("s3")
    experiment.assert_undisturbed()
    assert "A worker was lost" not in driver.log
    assert "S3 has not answered" in driver.log
    assert "MLflow is not taking records" not in driver.log


@pytest.mark.parametrize("words", [["--workers", 2], ["engine=plain", "steps=2000"]])
def test_a_second_ctrl_c_ends_a_run_that_waits_for_s3(experiment, exported, words):
    driver = experiment.start(*words)
    driver.reach(10)
    exported.stop("s3")
    try:
        driver.wait_for(lambda: "S3 has not answered" in driver.log)
        for _ in range(2):
            driver.process.send_signal(signal.SIGINT)
            time.sleep(1)
        assert driver.process.wait(60) != 0
        assert "Traceback" not in driver.log
    finally:
        exported.start("s3")


def test_mlflow_stopped(experiment, exported):
    driver = experiment.start("--workers", 2)
    driver.reach(10)
    exported.stop("mlflow")
    stopped = time.monotonic()
    driver.reach(STEPS)
    time.sleep(max(0, stopped + OUTAGE_SECONDS - time.monotonic()))
    exported.start("mlflow")
    experiment.assert_undisturbed()
    assert "MLflow is not taking records" in driver.log


def test_a_run_that_ends_while_mlflow_is_down_is_delivered_later(experiment, exported, cli):
    driver = experiment.start("engine=plain")
    driver.reach(5)
    exported.stop("mlflow")
    assert driver.result()["registered"] is None
    exported.start("mlflow")
    assert cli.json("sync") == {"delivered": [driver.run_id], "killed": []}
    experiment.assert_undisturbed()
