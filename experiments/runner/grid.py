"""A config as its cells, and where their data is."""

import dataclasses
import itertools
import pathlib
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxreject import InputError, data, runs, workflows

CONFIGS = pathlib.Path(__file__).parents[1] / "configs"
_DATASETS = CONFIGS.with_name("datasets.toml")

# Each results file, with the columns that identify its rows.
KEY_COLUMNS = {
    "rejection": ("config", "dataset", "recipe", "method", "cost", "seed"),
    "per_example_cost": ("config", "dataset", "recipe", "method", "cost", "seed"),
    "multilabel": ("config", "dataset", "recipe", "method", "options", "seed"),
    "tabular": ("dataset", "method", "seed", "cost"),
    "per_label": ("dataset", "method", "seed", "cost"),
    "deferral": ("dataset", "seed", "method", "cost"),
    "fine_tuning": ("dataset", "method", "seed", "options"),
    "photographs": ("dataset", "method", "options"),
}
_MODEL_OPTIONS = ("backbone_rate", "feature_norm")

Cost = float | tuple[float, float]  # A pair gives each example one of its two.


class Location(NamedTuple):
    """The first three fields of a `workflows.TrainConfig`."""

    data: Any
    test: Any = None
    read: data.ReadOptions = data.ReadOptions()

    def load(self) -> data.Source:
        return data.load(self.data, test=self.test, options=self.read)


def locate(dataset: str, data_dir: pathlib.Path, **options: Any) -> Location:
    """By its name in `datasets.toml`, or else as a path. `options` join its `read`."""
    entry = tomllib.loads(_DATASETS.read_text("utf-8")).get(dataset, {"path": dataset})
    read = data.ReadOptions(**entry.get("read", {}) | options)
    for path in (data_dir / entry["path"], *map(pathlib.Path, entry.get("otherwise", ()))):
        if path.exists():
            return Location(path, data_dir / entry["test"] if "test" in entry else None, read)
    if "tfds" in entry:
        return Location(entry["tfds"], None, read)
    raise InputError(
        f"{data_dir / entry['path']} does not exist. Put {dataset} there, or give --data-dir."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One trained model, and what it is tested on.

    Attributes:
        table: The results file that its rows go to, which sets the figures that are measured.
        options: The method's keywords.
        settings: Those of `train` and its model options that the grid varies.
        costs: Those at which it is tested, if any. For deferral they are the fees.
        read: Keywords of `data.ReadOptions`, besides the data set's own.
        train: Keywords of `workflows.TrainConfig`.
        choose: More such keywords, each with the values to choose among on validation data.
        network: The name of a network in `measure.NETWORKS`, in place of the library's.
        teraflops: The arithmetic in one training run, roughly.
        overhead: The seconds that it takes besides, to read, compile and test.
        needs: What it takes to run, beyond a CPU.
    """

    config: str
    table: str
    dataset: str
    recipe: str
    method: str
    options: Mapping[str, float]
    settings: Mapping[str, Any]
    costs: tuple[Cost, ...]
    seed: int
    teraflops: float
    overhead: float = 10
    read: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    train: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    choose: Mapping[str, list[Any]] = dataclasses.field(default_factory=dict)
    network: str | None = None
    needs: str = ""

    def train_config(self, location: Location) -> workflows.TrainConfig:
        return workflows.TrainConfig(**location._asdict() | {**self.train})

    @property
    def total_teraflops(self) -> float:
        return self.teraflops * len(combinations(self.choose))

    @property
    def keys(self) -> list[dict[str, str]]:
        """The columns that identify each of its rows."""
        shared = vars(self) | {"options": keywords_text({**self.options, **self.settings})}
        rows = [shared | {"cost": cost_text(cost)} for cost in self.costs] or [shared]
        return [{column: str(row[column]) for column in KEY_COLUMNS[self.table]} for row in rows]

    @property
    def spec(self) -> str:
        """Its method, as `workflows.compare` reads one."""
        return ",".join([self.method, *keywords_text(self.options).split()])

    @property
    def label(self) -> str:
        """Its method, with the settings and the cost that its training depends on."""
        costs = self.costs if _trains_at_each_cost(self.table, self.method) else ()
        words = [*keywords_text(self.settings).split(), *(f"cost={cost_text(c)}" for c in costs)]
        return ",".join([self.spec, *words]).replace("/", "+")

    @property
    def group(self) -> str:
        """The folder of its comparison."""
        return f"{self.dataset}/{self.recipe}/{self.table}"

    @property
    def name(self) -> str:
        """Also its run folder."""
        return f"{self.group}/{self.label},seed={self.seed}"


def cost_text(cost: Cost) -> str:
    return "/".join(map(str, cost)) if isinstance(cost, tuple) else str(cost)


def keywords_text(keywords: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in keywords.items())


def combinations(choices: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def _trains_at_each_cost(table: str, method: str) -> bool:
    """Only the rejection surrogates do. Any other model serves all costs."""
    return table in ("rejection", "per_example_cost") and method != "ce"


def _default_table(costs: tuple[Cost, ...]) -> str:
    if not costs:
        return "multilabel"
    return "per_example_cost" if isinstance(costs[0], tuple) else "rejection"


def _with_settings(train: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    train = train | {name: value for name, value in settings.items() if name not in _MODEL_OPTIONS}
    if options := {name: settings[name] for name in _MODEL_OPTIONS if name in settings}:
        train["model_options"] = train.get("model_options", {}) | options
    return train


def _expand(config: str, grid: dict[str, Any]) -> Iterator[Cell]:
    grid = dict(grid)
    datasets, train = grid.pop("dataset"), grid.pop("train", {})
    costs = tuple(tuple(cost) if isinstance(cost, list) else cost for cost in grid.pop("cost", ()))
    has_warm_up = grid.pop("warm_up", True)
    table = grid.pop("table", _default_table(costs))
    if table not in KEY_COLUMNS or ("cost" in KEY_COLUMNS[table]) != bool(costs):
        raise ValueError(
            f"no results file {table} has rows {'with' if costs else 'without'} a cost"
        )
    for dataset, seed, method, options, settings in itertools.product(
        [datasets] if isinstance(datasets, str) else datasets,
        grid.pop("seed"),
        grid.pop("method"),
        combinations(grid.pop("options", {})),
        grid.pop("settings", [{}]),
    ):
        for served in zip(costs) if _trains_at_each_cost(table, method) else [costs]:
            yield Cell(
                config=config,
                table=table,
                dataset=dataset,
                method=method,
                options=options if has_warm_up else runs.NO_WARM_UP.get(method, {}) | options,
                settings=settings,
                costs=served,
                seed=seed,
                train=_with_settings(train, settings),
                **grid,
            )


def config_names() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.toml"))


def cells(config: str) -> list[Cell]:
    """The cells of a config in `configs/`, or of a TOML file.

    A grid with `like = N` starts from the keys of the file's grid number N.
    """
    path = pathlib.Path(config) if config.endswith(".toml") else CONFIGS / f"{config}.toml"
    try:
        grids = tomllib.loads(path.read_text("utf-8"))["grid"]
        whole = [(grids[grid.pop("like")] if "like" in grid else {}) | grid for grid in grids]
        return [cell for grid in whole for cell in _expand(path.stem, grid)]
    except FileNotFoundError:
        known = ", ".join(config_names())
        raise InputError(f"There is no config {config}. Give a TOML file or: {known}.") from None
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a config like those in {CONFIGS}: {error!r}.") from None
