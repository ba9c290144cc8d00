"""`jaxreject train` and `compare`, which share their options and their progress bar."""

import contextlib
import copy
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from jaxreject._errors import InputError, check_choice
from jaxreject.cli import _options, _user_code
from jaxreject.cli._process import echo, keep_freed_memory

if TYPE_CHECKING:
    from jaxreject import posthoc, training

Files = Callable[[str], dict[str, Any]]

_FROM_DATA = "[default: chosen from the data]"
_LOG_LINES = 10


class _ProgressBar:
    """On standard error: a bar on a terminal, and a few plain lines in a log."""

    def __init__(self) -> None:
        import rich.console
        import rich.progress

        self._bar = rich.progress.Progress(
            console=rich.console.Console(stderr=True, highlight=False)
        )
        self._task = self._bar.add_task("epoch 1", total=None)
        self._shown: training.Epoch | None = None
        self._logged = 0

    def update(self, progress: "training.ProgressWithGoal") -> None:
        self._bar.start()  # Not before the first step, so that a refusal is all that is printed.
        self._bar.update(self._task, completed=progress.step, total=progress.total_steps)
        if progress.epoch is None or progress.epoch is self._shown:
            return
        self._shown, caption = progress.epoch, _caption(progress.epoch, progress.goal)
        self._bar.update(self._task, description=caption)
        due = _LOG_LINES * progress.step // progress.total_steps
        if not self._bar.console.is_terminal and self._logged < due < _LOG_LINES:
            self._logged = due
            self._bar.console.print(caption)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _caption(epoch: "training.Epoch", goal: "posthoc.Goal") -> str:
    from jaxreject import reports

    text, risk = f"epoch {epoch.number}: loss {epoch.train_loss:#.4g}", epoch.validation_risk
    return text if risk is None else f"{text}, validation {reports.describe_risk(goal, risk)}"


@contextlib.contextmanager
def _callbacks(leads: bool) -> Iterator[dict[str, Any]]:
    """`on_message` and `on_progress`, on the host that prints. Each message starts a new bar."""
    bar = _ProgressBar()

    def announce(message: str) -> None:
        nonlocal bar
        bar.close()
        echo(message)
        bar = _ProgressBar()

    def show(progress: "training.ProgressWithGoal") -> None:
        bar.update(progress)

    try:
        yield {"on_message": announce, "on_progress": show} if leads else {}
    finally:
        bar.close()


def _start(options: dict[str, Any]) -> bool:
    """Joins the hosts that `options` name, before all else starts JAX. Says if this one leads."""
    keep_freed_memory()
    cluster = [options.pop(name) for name in ("coordinator", "num_hosts", "host_id")]
    if not options.pop("distributed") and cluster == [None] * 3:
        return True
    from jaxreject import training

    training.connect(*cluster)
    return training.is_leader()


def _keywords(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `TrainConfig`, and those of the workflow."""
    settings = _options.keywords(options)
    if settings.get("augment") == ("none",):
        settings["augment"] = ()
    return settings, {name: settings.pop(name) for name in ["checkpoint_every"] if name in settings}


@click.command(cls=_options.Command)
@click.argument("data")
@click.option("--out", required=True, metavar="RUN", help="The folder for the model and report.")
@click.option("--test", metavar="DATA", help="A test set, instead of holding out part of DATA.")
@_options.goal_options
@click.option(
    "--recipe", metavar="NAME", help="best: slower, more accurate defaults for small images."
)
@click.option(
    "--method",
    metavar="NAME",
    help="The training method: ce (cross entropy with confidence thresholding, the default), gce, "
    "tied, sigmoid, defer or cs. Multi-label: spa (the default), asy, asl, focal, beta or bce. "
    "With --expert: ce, softmax_deferral, one_vs_all_deferral, asymmetric_softmax_deferral or "
    "realizable_deferral.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="The network: tabular, mlp, cnn, resnet18, resnet34, resnet50 or ecaresnet50t. "
    f"{_FROM_DATA}",
)
@click.option(
    "--pretrained",
    metavar="WEIGHTS",
    help="Pretrained weights for a ResNet: a Hugging Face name such as timm/resnet18.a1_in1k, or a "
    "safetensors file.",
)
@click.option(
    "--head-only", is_flag=True, help="Train only the last layer, on features computed once."
)
@click.option(
    "--normalize-outputs",
    is_flag=True,
    default=None,
    help="Batch-normalise the logits, which keeps a model from learning to reject every example.",
)
@click.option(
    "--augment",
    multiple=True,
    metavar="NAME...",
    help="Augmentations for the training images: crop, flip, averaged_flip, resized_crop or "
    "cutout; or none.",
)
@click.option("--epochs", type=int, help=f"The number of training epochs. {_FROM_DATA}")
@click.option(
    "--batch-size", type=int, help=f"The total batch size, over all devices. {_FROM_DATA}"
)
@click.option("--learning-rate", type=float, help=f"AdamW's peak learning rate. {_FROM_DATA}")
@click.option("--weight-decay", type=float, help="AdamW's weight decay. [default: 0.05]")
@click.option(
    "--validation-share",
    type=float,
    help="The share of the training data to hold out as a validation set; it may be 0. [default: "
    "0.1, or 0.2 with experts; with several folds 0, unless the goal has a guarantee]",
)
@click.option(
    "--folds",
    type=int,
    help="Train one network for each of this many cross-validation folds, and average them. "
    "[default: 5 for tables and text of up to 50,000 rows, else 1]",
)
@click.option(
    "--test-share",
    type=float,
    help="The share of the data to hold out as a test set, if none is provided. [default: 0.2]",
)
@click.option(
    "--keep-epoch",
    type=click.Choice(["best", "last"]),
    help="The epoch to keep: the best on validation data, or the last. [default: best, or "
    "last with a guarantee and no folds]",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"]),
    help="The floating-point type that the layers use in training. [default: float32]",
)
@click.option(
    "--average-weights",
    type=float,
    metavar="DECAY",
    help="Keep a moving average of the weights, with a decay such as 0.999.",
)
@click.option(
    "--seed", type=int, help="The seed of the split, initial weights and shuffling. [default: 0]"
)
@click.option(
    "--checkpoint-every",
    type=float,
    metavar="SECONDS",
    help="The time between checkpoints. [default: 60]",
)
@click.option(
    "--distributed",
    is_flag=True,
    help="Train on every host of a TPU pod or a Slurm or MPI job. Run the command on each.",
)
@click.option(
    "--coordinator", metavar="HOST:PORT", help="On other clusters: the address of host 0."
)
@click.option("--num-hosts", type=int, help="With --coordinator: the number of hosts.")
@click.option("--host-id", type=int, help="With --coordinator: this host's number, from 0.")
@_options.read_options()
@_options.together(
    *(
        click.option(_options.flag(name), type=float, help=text)
        for name, text in _options.METHOD_OPTIONS.items()
    )
)
def train(data: str, out: str, **options: Any) -> None:
    """Train a classifier with a reject option, or a multi-label one.

    DATA is a file (CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or .npz), `digits`, a TFDS name such as
    `fashion_mnist`, or a folder. A folder may hold one subfolder of images for each class, a COCO
    or VOC data set, or IDX files. Choose at most one goal. The default is a rejection cost of 0.1,
    except that a multi-label model abstains only if it is given a cost.

    To resume an interrupted run, repeat the command.
    """
    leads = _start(options)

    from jaxreject import workflows

    settings, keywords = _keywords(options)
    given = {name: settings.pop(name) for name in _options.METHOD_OPTIONS if name in settings}
    config = workflows.TrainConfig(data, method_options=given, **settings)
    with _callbacks(leads) as callbacks:
        run = workflows.train(config, out, **keywords, **callbacks)
    if leads:
        _options.print_results(run.metrics, run.path / "report.html")


def _from_file(spec: str, names_in: Files) -> Any:
    from jaxreject.methods import Method

    file, _, name = spec.rpartition(":")
    names = {k: v for k, v in names_in(file).items() if callable(v) or isinstance(v, Method)}
    if not names:
        raise InputError(f"{file} has no function and no method. Define `{name}` in it.")
    check_choice(f"name in {file}:", name, names)
    return names[name]


def _methods(texts: Sequence[str], names_in: Files) -> dict[str, Any]:
    """By their names in the table, which leave out a file's path."""
    from jaxreject.workflows import name_and_options

    found: dict[str, Any] = {}
    for text in texts:
        file, colon, label = text.rpartition(":")
        method: Any = text
        if text.endswith(".py"):
            raise InputError(f"Say which method of {text} is meant, as in {text}:NAME.")
        if colon:
            name, options = name_and_options(label)
            method = _from_file(f"{file}:{name}", names_in)
            known = inspect.signature(method).parameters if callable(method) else {}
            for option in options.keys() - (known.keys() - {"cost"}):
                raise InputError(f"{file}:{name} has no option `{option}`. Leave it out.")
            method = functools.partial(method, **options) if options else method
        if label in found:
            raise InputError(f"Two methods are called {label}. Leave one out, or rename it.")
        found[label] = method
    return found


def _value(text: str) -> Any:
    for read in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return read(text)
    return text


def _choices(texts: Sequence[str]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not all(values.split(",")):
            raise InputError(
                f"--choose expects NAME=A,B, as in learning_rate=0.01,0.1; got {text!r}."
            )
        found.setdefault(name.replace("-", "_"), []).extend(map(_value, values.split(",")))
    return found


@click.command(cls=_options.Command)
@click.argument("data")
@click.option(
    "--method",
    "methods",
    multiple=True,
    required=True,
    metavar="METHOD...",
    help="The methods to compare, of which the first is the baseline. Each is a name as for "
    "`train`, with any options, such as gce,gamma=0.5; or FILE.py:NAME, for your own method or a "
    "function that builds one from `cost`.",
)
@click.option(
    "--cost",
    "costs",
    type=float,
    multiple=True,
    metavar="COST...",
    help="The rejection costs, where a mistake costs 1. [default: 0.1]",
)
@click.option(
    "--seeds", type=int, default=5, show_default=True, help="The number of seeds to train."
)
@click.option(
    "--out", required=True, metavar="FOLDER", help="The folder for the runs, tables and figure."
)
@click.option(
    "--choose",
    multiple=True,
    metavar="NAME=A,B...",
    help="Candidate values of a hyperparameter, to be tuned on the validation set, such as "
    "learning_rate=0.01,0.1.",
)
def compare(
    data: str,
    methods: tuple[str, ...],
    costs: tuple[float, ...],
    seeds: int,
    out: str,
    choose: tuple[str, ...],
    **options: Any,
) -> None:
    """Compare methods across costs and seeds, with paired tests.

    DATA and the other options are the same as for `train`, and apply to every method. FOLDER
    receives the table of results as CSV, Markdown and LaTeX, a figure, and the run of each model.

    Repeat the command to resume. If you add methods, costs or seeds, only new models are trained.
    """
    leads = _start(options)

    from jaxreject import workflows

    (settings, keywords), names_in = _keywords(options), functools.cache(_user_code.names_in_file)
    keywords |= {"costs": costs or None, "seeds": seeds, "out": out, "choose": _choices(choose)}
    if ":" in settings.get("model", ""):
        keywords["model"] = _from_file(settings.pop("model"), names_in)
    config, specs = workflows.TrainConfig(data, **settings), _methods(methods, names_in)
    with _callbacks(leads) as callbacks:
        result = workflows.compare(config, specs, **keywords, **callbacks)
    if leads:
        echo(f"\n{result}\n\nThe tables, the figure and the runs are in {result.path}")


def _borrow_options() -> None:
    """Gives `compare` those of `train`, but for one method's and its own."""
    help_here = {
        "model": "A network's name as for `train`; or FILE.py:NAME, your own function that builds "
        "a module from (input_shape, num_outputs, *, rngs).",
        "seed": "The first seed. [default: 0]",
    }
    own = {parameter.opts[0] for parameter in compare.params}
    for option in train.params:
        if option.opts[0] not in own and option.name not in _options.METHOD_OPTIONS:
            compare.params.append(borrowed := copy.copy(option))
            if option.name in help_here:
                vars(borrowed).update(help=help_here[option.name])


_borrow_options()
