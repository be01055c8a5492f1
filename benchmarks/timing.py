"""Timing helpers. Jobs are interleaved within each round, so ratios are robust to machine load."""

import json
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from passerby.utils.parallel import get_worker_count

type Job = Callable[[], object]

PASSERBY_COMMAND = (sys.executable, "-m", "passerby")
CPU_FLAGS = ("avx2", "avx512_vnni", "avx512_bf16", "amx_bf16")


def measure_seconds(job: Job) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def measure_rates[Key: Hashable](
    jobs: dict[Key, tuple[Job, float]], round_count: int, warmup_keys: Iterable[Key] | None = None
) -> dict[Key, np.ndarray]:
    """Return each job's items per second in every round.

    Args:
        jobs: Each job, with the number of items that one call processes.
        round_count: The number of timed rounds.
        warmup_keys: The jobs that first run once without timing. The default is all of them.
    """
    for key in jobs if warmup_keys is None else warmup_keys:
        jobs[key][0]()
    rates: dict[Key, list[float]] = {key: [] for key in jobs}
    for _ in range(round_count):
        for key, (job, item_count) in jobs.items():
            rates[key].append(item_count / measure_seconds(job))
    return {key: np.array(values) for key, values in rates.items()}


def measure_time_ratios(
    jobs: dict[str, Job], image_count: int, round_count: int
) -> dict[str, float]:
    """Return the first job's images per second, and each other job's time relative to it."""
    rates = measure_rates({name: (job, image_count) for name, job in jobs.items()}, round_count)
    reference_rates = rates.pop(next(iter(jobs)))
    ratios = {name: np.median(reference_rates / values).round(2) for name, values in rates.items()}
    return {"images_per_second": np.median(reference_rates).round(1)} | ratios


def print_row(row: dict[str, object]) -> None:
    print(json.dumps(row), flush=True)


def print_comparison(
    name: str, rates: np.ndarray, baseline_name: str, baseline_rates: np.ndarray
) -> None:
    """Print the median rates, and the median and range of their ratio over the rounds."""
    ratios = rates / baseline_rates
    print_row(
        {
            "name": name,
            "per_second": np.median(rates).round(2),
            "baseline": baseline_name,
            "baseline_per_second": np.median(baseline_rates).round(2),
            "speedup": np.median(ratios).round(2),
            "speedup_range": [ratios.min().round(2), ratios.max().round(2)],
        }
    )


def run_process(*command: object) -> bytes:
    """Return the command's stdout. Its stderr is shown only if it fails."""
    result = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stderr)
    result.check_returncode()
    return result.stdout


@contextmanager
def start_server(*arguments: object) -> Iterator[str]:
    """Run `passerby serve` with `arguments` on a free port, and yield its URL."""
    command = [*PASSERBY_COMMAND, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            first_line = process.stderr.readline()
            match = re.search(r"http://\S+", first_line)
            if match is None:
                raise RuntimeError(f"the server did not start: {first_line}")
            yield match[0]
        finally:
            process.terminate()


def link_files(paths: list[Path], link_count: int, directory: Path) -> Path:
    """Create `directory` with `link_count` symlinks that cycle through `paths`."""
    directory.mkdir()
    for index, path in enumerate(islice(cycle(paths), link_count)):
        (directory / f"{index:08d}{path.suffix}").symlink_to(path.resolve())
    return directory


def get_cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    match = re.search(r"model name\s*: (.*)", cpu_info)
    model_name = match[1] if match else platform.machine()
    flags = [flag for flag in CPU_FLAGS if flag in cpu_info]
    return f"{get_worker_count()} cores of {model_name} ({', '.join(flags)})"
