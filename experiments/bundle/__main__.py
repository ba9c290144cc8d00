"""Runs the bundle's unfinished stages for some minutes. Repeat the command until all are done.

The exit status is 0 when all are done, 1 when one has failed, and else 75.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO

from experiments.bundle.stages import FASHION_MNIST, RESULTS, ROOT, STAGES, WHEELS, WORK, Stage
from jaxreject import _storage

DONE, FAILED, UNFINISHED = "done", "failed", "unfinished"
COME_AGAIN = 75  # EX_TEMPFAIL
_SECONDS_TO_SAVE = 30


def _missing_wheels() -> list[str]:
    """The machine's own version of a package comes first, since others there may depend on it."""
    missing = []
    for wheel in sorted((ROOT / WHEELS).glob("*.whl")):
        if not any(importlib.metadata.distributions(name=wheel.name.partition("-")[0])):
            missing.append(str(wheel))
    return missing


def _environment(stage: Stage) -> dict[str, str]:
    # JAX must leave room on a GPU for PyTorch, and for the tests' other workers.
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1", **os.environ}
    if stage.keeps_programs:
        variables.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / WORK / "compiled"))
    paths = [str(ROOT), *_missing_wheels(), os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for name, words in stage.environment.items():
        variables[name] = f"{variables.get(name, '')} {words}".strip()
    return variables


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ends it and its children. Training saves at the first signal."""
    with contextlib.suppress(ProcessLookupError):
        try:
            os.killpg(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_SAVE)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _execute(stage: Stage, seconds: float, output: IO[bytes] | None) -> str:
    command = [sys.executable, "-m", *stage.command.split()]
    with subprocess.Popen(
        command, cwd=ROOT, env=_environment(stage), stdout=output, process_group=0
    ) as process:
        try:
            return FAILED if process.wait(seconds) else DONE
        except subprocess.TimeoutExpired:
            return UNFINISHED
        finally:
            _stop(process)


def _run(name: str, seconds: float) -> str:
    if not STAGES[name].prints_report:
        return _execute(STAGES[name], seconds, None)
    with tempfile.TemporaryFile() as output:
        status = _execute(STAGES[name], seconds, output)
        output.seek(0)
        report = output.read().decode()
    print(report, end="")
    if status == DONE:
        _storage.write_text(ROOT / RESULTS / f"{name}.md", report)
    return status


def _start_from_recorded_rows() -> None:
    """So that no recorded cell is trained again, and the file can replace the project's."""
    rows = ROOT / RESULTS / "rejection.csv"
    if not rows.exists():
        _storage.write_files({rows: (ROOT / "experiments/results" / rows.name).read_bytes()})


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.bundle", description=__doc__)
    known = ", ".join(STAGES)
    parser.add_argument(
        "stages", nargs="*", metavar="STAGE", help=f"Only these, even if they have ended: {known}."
    )
    parser.add_argument("--minutes", type=float, default=9, help="When to stop; 9 by default.")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"There is no stage {min(unknown)!r}. Choose from {known}.")
    if not options.minutes > 0:
        parser.error(f"--minutes must be above 0; got {options.minutes:g}.")
    if not (ROOT / FASHION_MNIST).is_dir():
        parser.error(f"{ROOT} is no bundle. Run `make bundle`, unpack it, and run this in there.")
    return options


def main() -> int:
    options = _options()
    deadline = time.monotonic() + 60 * options.minutes
    record = ROOT / RESULTS / "stages.json"
    statuses = dict.fromkeys(STAGES, UNFINISHED)
    statuses |= json.loads(record.read_text("utf-8")) if record.exists() else {}
    _start_from_recorded_rows()
    # A failed stage waits to be named, or it would take the later ones' time in every call.
    for name in options.stages or [name for name in STAGES if statuses[name] == UNFINISHED]:
        statuses[name] = UNFINISHED
        if (seconds := deadline - time.monotonic()) > 0:
            print(f"== {name}", flush=True)
            statuses[name] = _run(name, seconds)
        _storage.write_text(record, json.dumps(statuses, indent=2) + "\n")
    print("\n".join(f"{name}: {status}" for name, status in statuses.items()))
    asked = {statuses[name] for name in options.stages or STAGES}
    advice = ["Repeat the command to go on."] * (UNFINISHED in asked)
    advice += ["Name a failed stage to try it again."] * (FAILED in asked)
    print(f"The results are in {ROOT / RESULTS}.", *advice)
    return 1 if FAILED in asked else COME_AGAIN if UNFINISHED in asked else 0


if __name__ == "__main__":
    # A stage is in a process group of its own, and must not outlive this process.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
