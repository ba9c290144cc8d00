"""The input pipeline: pictures a second by number of workers, and memory by number of pictures.

python -m experiments.benchmarks.images [FOLDER...]

Each FOLDER is anything that `data.load` reads as pictures. With none, generated ones stand in.
"""

import concurrent.futures
import multiprocessing
import os
import pathlib
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import PIL.Image

from experiments.benchmarks._timing import describe_machine, print_table
from jaxreject import data

_BATCH = 128
_ROUNDS = 3
_TIMED_BYTES = 2**25
_STEP_SECONDS = 0.05
_DISTINCT = 64


def generate(folder: pathlib.Path, count: int, size: tuple[int, int], suffix: str) -> pathlib.Path:
    """Smooth colours with some grain, which pack about as well as photographs do."""
    rng = np.random.default_rng(0)
    for index in range(count):
        path = folder / str(index % 2) / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index >= _DISTINCT:
            path.hardlink_to(path.with_stem(str(index % _DISTINCT)))
            continue
        coarse = PIL.Image.fromarray(rng.integers(224, size=(12, 16, 3), dtype=np.uint8))
        grain = rng.integers(32, size=(*size[::-1], 3), dtype=np.uint8)
        PIL.Image.fromarray(np.asarray(coarse.resize(size)) + grain).save(path, quality=90)
    return folder


def _plan(inputs: data.Stream, batches: int) -> np.ndarray:
    return np.resize(np.random.default_rng(0).permutation(len(inputs)), (batches, _BATCH))


def rates(inputs: data.Stream, workers: Sequence[int]) -> list[float]:
    """Shuffled pictures a second. The numbers of workers take turns, so drift hits all alike."""
    plan = _plan(
        inputs, max(2 * max(workers), min(_TIMED_BYTES // inputs.read([0]).nbytes // _BATCH, 32))
    )
    seconds: dict[int, list[float]] = {count: [] for count in workers}
    for count in [*workers] * _ROUNDS:
        inputs.workers, started = count, time.perf_counter()
        for _ in inputs.batches(plan):
            pass
        seconds[count].append(time.perf_counter() - started)
    return [plan.size / statistics.median(times) for times in seconds.values()]


def waiting_share(inputs: data.Stream) -> float:
    """The share of its time that a step on an accelerator, here a sleep, waits for its batch."""
    batches, waited = inputs.batches(_plan(inputs, 17)), 0.0
    next(batches)
    for _ in range(16):
        time.sleep(_STEP_SECONDS)
        started = time.perf_counter()
        next(batches)
        waited += time.perf_counter() - started
    return waited / (waited + 16 * _STEP_SECONDS)


def _peak_bytes() -> int:
    # `getrusage` would start from the parent process's peak.
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def _epoch(folder: pathlib.Path) -> None:
    inputs = data.load(folder).train.inputs
    for _ in inputs.batches(_plan(inputs, len(inputs) // _BATCH)):
        pass


def peaks(folders: Sequence[pathlib.Path]) -> list[int]:
    """The process's peak memory after loading each folder and reading all of it once."""
    return [_epoch(folder) or _peak_bytes() for folder in folders]


def print_memory(scratch: pathlib.Path, counts: Sequence[int] = (2_000, 20_000)) -> None:
    folders = [generate(scratch / str(count), count, (32, 32), "png") for count in counts]
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        few, many = pool.submit(peaks, folders).result()
    print(
        f"\nPeak memory: {few / 1e6:.0f} MB with {counts[0]:,} pictures and {many / 1e6:.0f} MB "
        f"with {counts[1]:,}: {(many - few) / (counts[1] - counts[0]):.0f} bytes for each further "
        "one, which has 3,072 decoded."
    )


def main(folders: Sequence[pathlib.Path] = ()) -> None:
    print(describe_machine(["grain", "pillow"]))
    workers = [count for count in (1, 2, 4, 8) if count <= 2 * (os.cpu_count() or 1)]
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = pathlib.Path(name), []
        for folder in folders or (
            generate(scratch / "png-32x32", 4096, (32, 32), "png"),
            generate(scratch / "jpeg-640x480", 256, (640, 480), "jpg"),
        ):
            started = time.perf_counter()
            source = data.load(folder)
            checked = sum(len(part or ()) for part in source) / (time.perf_counter() - started)
            inputs = source.train.inputs
            waiting = waiting_share(inputs)
            speeds = [f"{rate:,.0f}" for rate in (checked, *rates(inputs, workers))]
            rows.append([folder.name, str(inputs.shape[1]), *speeds, f"{waiting:.0%}"])
        columns = [f"workers: {count}" for count in workers]
        print_table(["pictures", "side", "first check", *columns, "a 50 ms step waits"], rows)
        if sys.platform == "linux":
            print_memory(scratch)


if __name__ == "__main__":
    main(list(map(pathlib.Path, sys.argv[1:])))
