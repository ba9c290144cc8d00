"""A config as its cells. A cell is one trained model, which may serve several costs."""

import dataclasses
import itertools
import pathlib
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from jaxreject import InputError

CONFIGS = pathlib.Path(__file__).parents[1] / "configs"

Cost = float | tuple[float, float]  # A pair gives each example one of its two.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One training run, and what it is tested on.

    Attributes:
        options: The method's keywords.
        costs: Those at which it is tested. Multi-label cells have none.
        train: Keywords of `workflows.TrainConfig`.
        choose: More such keywords, each with the values to choose among on validation data.
        network: The name of a network in `networks`, in place of the library's.
        teraflops: The arithmetic in one training run, roughly.
        needs: What it takes to run, beyond a CPU.
    """

    config: str
    dataset: str
    recipe: str
    method: str
    options: Mapping[str, float]
    costs: tuple[Cost, ...]
    seed: int
    teraflops: float
    train: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    choose: Mapping[str, list[Any]] = dataclasses.field(default_factory=dict)
    network: str | None = None
    needs: str = ""

    @property
    def table(self) -> str:
        """The results file that its rows go to."""
        if not self.costs:
            return "multilabel"
        return "per_example_cost" if isinstance(self.costs[0], tuple) else "rejection"

    @property
    def keys(self) -> list[dict[str, str]]:
        """The columns that identify each of its rows."""
        shared = {name: getattr(self, name) for name in ("config", "dataset", "recipe", "method")}
        variants = [{"cost": cost_text(cost)} for cost in self.costs]
        variants = variants or [{"options": keywords_text(self.options)}]
        return [shared | variant | {"seed": str(self.seed)} for variant in variants]

    @property
    def spec(self) -> str:
        """Its method, as `workflows.compare` reads one."""
        return ",".join([self.method, *keywords_text(self.options).split()])

    @property
    def label(self) -> str:
        """Its method, with the costs that its training depends on."""
        costs = [] if self.method == "ce" else [f"cost={cost_text(c)}" for c in self.costs]
        return ",".join([self.spec, *costs]).replace("/", "+")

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


def _expand(config: str, grid: dict[str, Any]) -> Iterator[Cell]:
    grid = dict(grid)
    seeds, methods, options = grid.pop("seed"), grid.pop("method"), grid.pop("options", {})
    costs = tuple(tuple(cost) if isinstance(cost, list) else cost for cost in grid.pop("cost", ()))
    for seed, method, keywords in itertools.product(seeds, methods, combinations(options)):
        # Cross entropy needs no cost to train, so one model serves them all.
        for served in [costs] if method == "ce" or not costs else zip(costs):
            yield Cell(
                config=config, method=method, options=keywords, costs=served, seed=seed, **grid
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
