"""`jaxreject train`."""

from typing import Any

import click

from jaxreject.cli import _hosts, _options
from jaxreject.cli._allocator import keep_freed_memory
from jaxreject.cli._failures import echo

_FROM_DATA = "[default: chosen from the data]"
_METHOD_OPTIONS = {
    "gamma": "The power of gce, tied or focal.",
    "ce_share": "tied: the share of cross entropy in its loss.",
    "k_pos": "spa: the steepness for positives.",
    "b_pos": "spa: the score at which their loss bends.",
    "zeta_pos": "spa: what their loss is divided by.",
    "k_neg": "spa: the steepness for negatives.",
    "b_neg": "spa: the score at which their loss bends.",
    "zeta_neg": "spa: what their loss is divided by.",
    "gamma_pos": "asy: the focusing power for positives.",
    "gamma_neg": "asy: the focusing power for negatives.",
    "margin": "asy: the probability under which a negative is free.",
    "a": "beta: the weight is p^(a-1) (1-p)^(b-1).",
    "b": "beta: see --a.",
    "pair_weight": "Multi-label: the weight of the label pair regulariser. [default: 0]",
}


@click.command(cls=_options.Command)
@click.argument("data")
@click.option("--out", required=True, metavar="RUN", help="The folder for the model and report.")
@click.option("--test", metavar="DATA", help="The test data, in place of a share of DATA.")
@_options.goal_options
@click.option("--recipe", metavar="NAME", help="best: slower and better defaults for small images.")
@click.option(
    "--method",
    metavar="NAME",
    help="ce (the default), gce, tied, sigmoid, defer or cs. "
    "Multi-label: spa (the default), asy, focal, beta or bce. With --expert: ce, softmax_deferral, "
    "one_vs_all_deferral, asymmetric_softmax_deferral or realizable_deferral.",
)
@click.option(
    "--model",
    metavar="NAME",
    help=f"tabular, mlp, cnn, resnet18, resnet34, resnet50 or ecaresnet50t. {_FROM_DATA}",
)
@click.option(
    "--pretrained",
    metavar="WEIGHTS",
    help="A ResNet's first weights: a Hugging Face name such as timm/resnet18.a1_in1k, "
    "or a safetensors file.",
)
@click.option(
    "--head-only", is_flag=True, help="Train only the last layer, on features computed once."
)
@click.option(
    "--normalize-outputs",
    is_flag=True,
    default=None,
    help="Batch-normalise the logits, which keeps a surrogate from rejecting everything.",
)
@click.option(
    "--augment",
    multiple=True,
    metavar="NAME...",
    help="Random changes to training images: crop, flip, averaged_flip, resized_crop or cutout; "
    "or none.",
)
@click.option("--epochs", type=int, help=f"Passes over the training data. {_FROM_DATA}")
@click.option("--batch-size", type=int, help=f"The batch that all devices share. {_FROM_DATA}")
@click.option("--learning-rate", type=float, help=f"AdamW's peak rate. {_FROM_DATA}")
@click.option("--weight-decay", type=float, help="AdamW's weight decay. [default: 0.05]")
@click.option(
    "--validation-share",
    type=float,
    help="The share of the training part to hold out; it may be 0. "
    "[default: 0.1; 0 with folds, unless a guarantee needs rows]",
)
@click.option(
    "--folds",
    type=int,
    help="Average this many networks, each validated on a fold that it left out. "
    "[default: 5 for tables and text of up to 50,000 rows, else 1]",
)
@click.option(
    "--test-share",
    type=float,
    help="The share to test on, where there is no test data. [default: 0.2]",
)
@click.option(
    "--keep-epoch",
    type=click.Choice(["best", "last"]),
    help="The epoch to keep: the best on validation data, or the last. [default: best]",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"]),
    help="What the layers compute in while they train. [default: float32]",
)
@click.option(
    "--average-weights",
    type=float,
    metavar="DECAY",
    help="Keep a moving average of the weights, with a decay such as 0.999.",
)
@click.option("--seed", type=int, help="Sets the split, the weights and the order. [default: 0]")
@click.option(
    "--checkpoint-every",
    type=float,
    metavar="SECONDS",
    help="The time between checkpoints. [default: 60]",
)
@_hosts.options
@_options.read_options()
@_options.together(
    *(
        click.option(_options.flag(name), type=float, help=text)
        for name, text in _METHOD_OPTIONS.items()
    )
)
def train(data: str, out: str, **options: Any) -> None:
    """Train a model that can abstain, or a multi-label one.

    DATA is a file (CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or .npz), `digits`, a TFDS name such as
    `fashion_mnist`, or a folder: of pictures by class, of COCO or VOC, or of IDX files. The cost is
    0.1 unless you give another goal.

    Repeat a command to resume its run.
    """
    keep_freed_memory()
    leads = _hosts.connect(options)  # Both before anything else starts JAX.

    from jaxreject import workflows
    from jaxreject.cli._progress import show_progress

    given = _options.keywords(options)
    method_options = {name: given.pop(name) for name in _METHOD_OPTIONS if name in given}
    keywords = {name: given.pop(name) for name in ["checkpoint_every"] if name in given}
    if given.get("augment") == ("none",):
        given["augment"] = ()
    config = workflows.TrainConfig(data, method_options=method_options, **given)
    if not leads:
        workflows.train(config, out, **keywords)
        return
    with show_progress() as show:
        run = workflows.train(config, out, on_message=echo, on_progress=show, **keywords)
    _options.print_results(run.metrics, run.path / "report.html")
