"""Timing that is fair to each contender."""

import importlib.metadata
import importlib.util
import os
import pathlib
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax

_CALLS_A_TURN = 3


def median_seconds(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each contender's median time. They take turns, so that drift hits all alike.

    The first call of a turn is not counted: it compiles, warms the caches, and outlasts the
    spinning threads of the library that ran before.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            run()
            for _ in range(_CALLS_A_TURN):
                started = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in times.items()}


def torch_device() -> str | None:
    """PyTorch's name for JAX's default device, if PyTorch is installed and can use it."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    usable = {"cpu": "cpu", "gpu": "cuda" if torch.cuda.is_available() else None}
    return usable.get(jax.default_backend())


def describe_machine(packages: Iterable[str]) -> str:
    device, cpuinfo = jax.devices()[0], pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    host = f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"
    hardware = host if device.platform == "cpu" else f"{device.device_kind}, with {host}"
    return f"{hardware}; " + ", ".join(f"{p} {importlib.metadata.version(p)}" for p in packages)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Markdown, ready for the docs."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
