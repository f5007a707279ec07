"""Start or stop a local stack on loopback: SeaweedFS as S3, an MLflow server and a Ray head.

    eval "$(python infra/stack.py start)"
    ray job submit -- python jobs/pretrain_lnop.py
    python infra/stack.py stop

Everything, the generated secrets too, is kept in PDELOOM_HOME/stack and outlives a restart.
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from pdeloom.base.home import home
from pdeloom.launch.cluster import ON_LOOPBACK, QUIET, quiet_home

REPOSITORY = Path(__file__).resolve().parents[1]
HOST, BUCKET = "127.0.0.1", "pdeloom"
SERVICES = ("s3", "mlflow", "ray")
INSTALL_WEED = "micromamba create -y -p .tools -c conda-forge seaweedfs"

_USUAL_PORTS = {"s3": 8333, "mlflow": 5000, "ray": 8265}
_WEED_PORTS = ["master.port", "volume.port", "filer.port"]
_WEED_PORTS += [f"{name}.grpc" for name in (*_WEED_PORTS, "s3.port")]


class StackError(Exception):
    pass


def find_weed() -> str | None:
    return shutil.which("weed") or shutil.which("weed", path=REPOSITORY / ".tools/bin")


class Stack:
    def __init__(self, folder: Path, host: str = HOST, database: str = "") -> None:
        self.folder, self.host = folder, host
        self.database = database or f"sqlite:///{folder / 'mlflow.db'}"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        file = folder / "settings.json"
        if not file.exists():
            keys = {name: secrets.token_hex(20) for name in ("key", "secret", "token")}
            file.write_text(json.dumps(keys | {"ports": _choose_ports()}))
        self.settings = json.loads(file.read_text())
        self.ports: dict[str, int] = self.settings["ports"]
        # Ray counts Apple's GPUs, and a job stops at a GPU that CUDA cannot use.
        self.ray_options = ["--num-gpus=0"] if sys.platform == "darwin" else []

    def exports(self) -> dict[str, str]:
        """What a shell needs to use the stack. Jobs inherit the same from the Ray head."""
        return {
            "AWS_ACCESS_KEY_ID": self.settings["key"],
            "AWS_SECRET_ACCESS_KEY": self.settings["secret"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.ports['s3']}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PDELOOM_STORAGE": f"s3://{BUCKET}",
            "MLFLOW_TRACKING_URI": f"http://{self.host}:{self.ports['mlflow']}",
            "RAY_ADDRESS": f"{self.host}:{self.ports['gcs']}",
            "RAY_API_SERVER_ADDRESS": f"http://{self.host}:{self.ports['ray']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.settings["token"],
            **QUIET,
            **(ON_LOOPBACK if self.host == HOST else {}),
        }

    def start(self, *services: str) -> None:
        """Start those that are not running, and wait until each answers."""
        launchers = {"s3": self._s3, "mlflow": self._mlflow, "ray": self._ray}
        fresh = [name for name in services or SERVICES if not self.process(name)]
        for name in fresh:
            if not _is_free(self.ports[name]):
                raise StackError(f"Port {self.ports[name]}, for {name}, is in use. Free it.")
        try:
            for name, ready in [(name, launchers[name]()) for name in fresh]:
                self._await(name, ready)
        except BaseException:
            for name in fresh:
                self.stop(name)
            raise

    def stop(self, *services: str) -> None:
        for name in reversed(services or SERVICES):
            if process := self.process(name):
                family = [process, *process.children(recursive=True)]
                process.terminate()
                # SeaweedFS lingers for clients that it will never have.
                for survivor in psutil.wait_procs(family, timeout=3 if name == "s3" else 8)[1]:
                    with suppress(psutil.NoSuchProcess):
                        survivor.kill()
            (self.folder / f"{name}.pid").unlink(missing_ok=True)

    def _s3(self) -> Callable[[], object]:
        if (weed := find_weed()) is None:
            raise StackError(f"SeaweedFS's `weed` is not on PATH. Install it: {INSTALL_WEED}")
        keys = {"accessKey": self.settings["key"], "secretKey": self.settings["secret"]}
        identity = {"name": "pdeloom", "credentials": [keys], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.folder / "s3").mkdir(exist_ok=True)
        options = {name: self.ports[name] for name in _WEED_PORTS} | {
            "dir": "s3",
            "ip": self.host,
            "ip.bind": self.host,
            "s3.port": self.ports["s3"],
            "s3.port.iceberg": 0,
            "s3.config": "s3.json",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 0,
            "volume.preStopSeconds": 0,
        }
        self._spawn("s3", [weed, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())])
        return self._write_to_bucket

    def _mlflow(self) -> Callable[[], object]:
        command = [
            *(sys.executable, "-m", "mlflow", "server", "--workers=1"),
            f"--backend-store-uri={self.database}",
            f"--artifacts-destination=s3://{BUCKET}/artifacts",
            f"--host={self.host}",
            f"--port={self.ports['mlflow']}",
        ]
        self._spawn("mlflow", command, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
        return lambda: socket.create_connection((self.host, self.ports["mlflow"]), 1).close()

    def _ray(self) -> Callable[[], object]:
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
            "--disable-usage-stats",
            f"--node-ip-address={self.host}",
            f"--port={self.ports['gcs']}",
            f"--dashboard-host={self.host}",
            f"--dashboard-port={self.ports['ray']}",
            "--dashboard-agent-listen-port=0",
            f"--object-store-memory={256 << 20}",
            # A job connects to the cluster that was last started with its head's folder.
            f"--temp-dir={os.environ.get('RAY_TMPDIR', '/tmp')}/ray/{self.ports['gcs']}",
            *self.ray_options,
        ]
        # A job without --working-dir runs where the head was started, with the head's `python`.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        self._spawn(
            "ray",
            command,
            REPOSITORY,
            HOME=quiet_home(self.folder / "ray-home"),
            PDELOOM_HOME=str(self.folder.parent),
            PATH=path,
            # `ray job stop` gives the run this long to save.
            RAY_JOB_STOP_WAIT_TIME_S="60",
            # Otherwise the workers give way to the two servers, and to all else on the machine.
            RAY_worker_niceness="0",
        )

        def started() -> None:
            if "Ray runtime started" not in (self.folder / "ray.log").read_text():
                raise ConnectionError

        return started

    def _write_to_bucket(self) -> None:
        import boto3
        from botocore.config import Config

        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.exports()["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.settings["key"],
            aws_secret_access_key=self.settings["secret"],
            config=Config(retries={"max_attempts": 1}),
        )
        if BUCKET not in {bucket["Name"] for bucket in client.list_buckets()["Buckets"]}:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key=".ready", Body=b"ready" * 1000)

    def _spawn(self, name: str, command: list[str], cwd: Path | None = None, **extra: str) -> None:
        environment = os.environ | self.exports() | {"MLFLOW_DISABLE_TELEMETRY": "true"} | extra
        for unwanted in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
            environment.pop(unwanted, None)
        with (self.folder / f"{name}.log").open("wb") as log:
            process = psutil.Popen(
                command,
                cwd=cwd or self.folder,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # With its start time, a process id cannot be mistaken for a later owner of it.
        (self.folder / f"{name}.pid").write_text(f"{process.pid} {process.create_time()}")

    def process(self, name: str) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, started = (self.folder / f"{name}.pid").read_text().split()
            process = psutil.Process(int(pid))
            same = abs(process.create_time() - float(started)) < 2
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _await(self, name: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + 240
        while self.process(name) and time.monotonic() < deadline:
            with suppress(Exception):  # each service has its own ways of not being ready
                ready()
                return
            time.sleep(0.5)
        raise StackError(f"{name} did not start. See {self.folder / f'{name}.log'}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) != 0


def _choose_ports() -> dict[str, int]:
    """The usual ports where they are free. Spare ones lie below those that Ray and the OS use."""
    spare = (port for port in range(9300 + secrets.randbelow(600), 10000) if _is_free(port))
    usual = {name: port for name, port in _USUAL_PORTS.items() if _is_free(port)}
    return {name: usual.get(name) or next(spare) for name in (*_USUAL_PORTS, "gcs", *_WEED_PORTS)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["start", "stop"])
    action, stack = parser.parse_args().action, Stack(home() / "stack")
    if action == "stop":
        stack.stop()
        print("unset", *stack.exports())
        return
    try:
        stack.start()
    except StackError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    for name, value in stack.exports().items():
        print(f"export {name}={shlex.quote(value)}")
    print(f"# MLflow is at {stack.exports()['MLFLOW_TRACKING_URI']}", file=sys.stderr)


if __name__ == "__main__":
    main()
