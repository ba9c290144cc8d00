"""The main job on all devices: killed and resumed, it must end as it does undisturbed."""

import json
import pathlib
import subprocess
import sys
import tempfile
import time

import jax

from experiments.benchmarks import _timing
from tests.helpers import assert_same_run, saved_steps

JOB = ["jaxreject", "train", "digits", "--cost", "0.1"]
_TIMEOUT_SECONDS = 600


def _command(run: pathlib.Path) -> list[str]:
    return [sys.executable, "-m", *JOB, "--out", str(run)]


def _finish(run: pathlib.Path) -> str:
    return subprocess.check_output(_command(run), text=True, timeout=_TIMEOUT_SECONDS)


def _kill_once_saved(run: pathlib.Path) -> int:
    """The step of the checkpoint that is left."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with subprocess.Popen(
        [*_command(run), "--checkpoint-every", "0"], stdout=sys.stderr
    ) as process:
        while not saved_steps(run) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
    if not saved_steps(run) or (run / "metrics.json").exists():
        sys.exit("The job was not in the middle of its training when it was killed.")
    return saved_steps(run)[-1]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        killed, undisturbed = pathlib.Path(scratch, "killed"), pathlib.Path(scratch, "undisturbed")
        step = _kill_once_saved(killed)
        if f"resumed from step {step}\n" not in (printed := _finish(killed)):
            sys.exit(f"The job did not resume from step {step}:\n{printed}")
        _finish(undisturbed)
        # Only now does this process start JAX, which may claim the accelerator.
        print(f"`{' '.join(JOB)}` on {_timing.describe_machine(['jax', 'flax'])}")
        rows = []
        for name, run in (("undisturbed", undisturbed), (f"killed at step {step}", killed)):
            figures = json.loads((run / "metrics.json").read_text("utf-8"))
            risk, seconds = 100 * figures["test"]["zero_one_c"], figures["training_seconds"]
            rows.append([name, str(jax.device_count()), f"{risk:.2f}", f"{seconds:.1f}"])
        _timing.print_table(["run", "devices", "0-1-c risk (%)", "seconds of training"], rows)
        assert_same_run(killed, undisturbed)
    print("\nThe two runs end bit for bit alike.")


if __name__ == "__main__":
    main()
