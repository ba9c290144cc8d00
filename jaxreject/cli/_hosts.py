"""The options that join several hosts into one run."""

from typing import Any

import click

from jaxreject.cli._options import together

options = together(
    click.option(
        "--distributed",
        is_flag=True,
        help="Train on every host of a TPU pod or a Slurm or MPI job. Run the command on each.",
    ),
    click.option("--coordinator", metavar="HOST:PORT", help="Or, on other hosts: where host 0 is."),
    click.option("--num-hosts", type=int, help="With --coordinator: how many hosts there are."),
    click.option("--host-id", type=int, help="With --coordinator: this host's number, from 0."),
)


def connect(given: dict[str, Any]) -> bool:
    """Takes these options out of `given`, acts on them, and says whether this host leads."""
    cluster = [given.pop(name) for name in ("coordinator", "num_hosts", "host_id")]
    if not given.pop("distributed") and cluster == [None] * 3:
        return True
    from jaxreject import training

    training.connect(*cluster)
    return training.is_leader()
