"""Running independent jobs on every core of this computer, or on a Ray cluster."""

import contextlib
import multiprocessing
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from xml.etree import ElementTree

from rtcontrol.errors import InputError, RunError, require_extra
from rtcontrol.files import read_bytes, write_bytes
from rtcontrol.robot.schema import Robot

T = TypeVar("T")
MAX_FILE_BYTES = 256 << 20
CONNECT_S = 5.0  # Ray itself would try a wrong address for minutes.
# Each job has one core. None may send usage reports.
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "MUJOCO_GL": "disable"}


def usable_cores() -> int:
    """Return how many cores this process may use. The environment variable OMP_NUM_THREADS limits that."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores


def run_jobs(
    jobs: Sequence[Callable[[], T]],
    cluster: str | None = None,
    progress: Callable[[float], None] = lambda share: None,
    on_result: Callable[[int, T], None] = lambda index, result: None,
) -> list[T]:
    """Call each job, which must be picklable, and return the results in order.

    Whenever a job ends, `on_result` gets its index and its result, and `progress` the share of the jobs that are done.
    """
    workers = min(usable_cores(), len(jobs))
    if cluster is None and workers <= 1:
        results = []
        for job in jobs:
            results.append(job())
            on_result(len(results) - 1, results[-1])
            progress(len(results) / len(jobs))
        return results
    with _ray_pool(cluster) if cluster else _process_pool(workers) as submit:
        futures = [submit(job) for job in jobs]
        for done, future in enumerate(as_completed(futures), 1):
            on_result(futures.index(future), future.result())
            progress(done / len(jobs))
        return [future.result() for future in futures]


@contextlib.contextmanager
def _process_pool(workers: int) -> Iterator[Callable[[Callable[[], T]], Future[T]]]:
    others = multiprocessing.active_children()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _prepare_worker) as pool:
        try:
            yield pool.submit
        except BrokenProcessPool:
            raise RunError(
                "a worker was killed. If memory ran out, set OMP_NUM_THREADS to use fewer workers."
            ) from None
        except BaseException:  # Leaving the block would otherwise wait for every job to end.
            for worker in multiprocessing.active_children():
                if worker not in others:
                    worker.terminate()
            raise


def _prepare_worker() -> None:
    os.environ.update(WORKER_ENVIRONMENT)


@contextlib.contextmanager
def _ray_pool(address: str) -> Iterator[Callable[[Callable[[], T]], Future[T]]]:
    require_extra("cluster", "ray")
    _require_listener(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    try:
        ray.init(address, logging_level="error", log_to_driver=False, runtime_env={"env_vars": WORKER_ENVIRONMENT})
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise RunError(f"--cluster {address}: Ray could not connect: {error}") from None
    try:
        call = ray.remote(num_cpus=1)(lambda job: job())
        yield lambda job: call.remote(job).future()
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, InputError | RunError):
            raise cause from None
        raise RunError(f"--cluster: a job failed. Does every node have this rtcontrol? {cause!r}") from None
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Raise InputError unless something listens at HOST:PORT or ray://HOST:PORT."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("expected HOST:PORT, as `ray start --head` prints it")
        socket.create_connection((parts.hostname, parts.port), CONNECT_S).close()
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: {error}. Run `ray start`, or drop --cluster.") from None


@dataclass(frozen=True)
class RobotFiles:
    """Copies of the files that a robot is simulated from, for a machine that does not have them."""

    source: Path  # The robot file or the bare model.
    model: Path
    contents: dict[Path, bytes]  # By absolute path.

    @classmethod
    def of(cls, robot: Robot) -> "RobotFiles":
        """Read the robot file, its calibration and actuator file, its model, and each file that the model names."""
        source = Path(robot.source)
        model = Path(os.path.abspath(robot.beside(robot.model or "")))
        extras = (robot.calibration_status.path, robot.actuators.source if robot.actuators else None)
        paths = {source, *(Path(path) for path in extras if path), *_model_files(model)}
        return cls(source, model, {path: read_bytes(path, MAX_FILE_BYTES) for path in paths})

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[tuple[str, str]]:
        """Write the files into a temporary folder, and yield the new paths of the source and the model."""
        with tempfile.TemporaryDirectory(prefix="rtcontrol-") as folder:

            def moved(path: Path) -> Path:
                return Path(folder, path.relative_to(path.anchor))

            for path, content in self.contents.items():
                write_bytes(moved(path), content)
            yield str(moved(self.source)), str(moved(self.model))


def _model_files(model: Path) -> set[Path]:
    """Return an MJCF model, the files that it includes or attaches, and its meshes, textures and height fields."""
    documents = [model]
    asset_folders = {""}
    assets = set()
    for document in documents:  # The list grows as includes are found.
        for element in ElementTree.fromstring(read_bytes(document, MAX_FILE_BYTES)).iter():
            asset_folders |= {element.get(key, "") for key in ("assetdir", "meshdir", "texturedir")}
            names = {value for key, value in element.items() if key.startswith("file")}
            if element.tag in ("include", "model"):
                documents += _existing({model.parent, document.parent}, names) - set(documents)
            else:
                assets |= names
    folders = {document.parent / folder for document in documents for folder in asset_folders}
    return {*documents, *_existing(folders, assets)}


def _existing(folders: set[Path], names: set[str]) -> set[Path]:
    paths = {Path(os.path.abspath(folder / name)) for folder in folders for name in names}
    return {path for path in paths if path.is_file()}
