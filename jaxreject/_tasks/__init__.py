"""Kinds of problem, one a file. The data decides which it is, once; nothing later asks again."""

from jaxreject._tasks._chance import mismatch
from jaxreject._tasks._classes import Classes
from jaxreject._tasks._deferral import Deferral
from jaxreject._tasks._labels import Labels
from jaxreject._tasks._opening import GUARANTEED_FOR, caveat
from jaxreject._tasks._report import Part, Plot, Section, Table
from jaxreject._tasks._sets import Sets
from jaxreject._tasks._table import CostTable
from jaxreject._tasks._task import Columns, Evaluation, Outputs, Query, Task
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import Cost, Goal, Rule, as_rule, goal_of_rule

__all__ = [
    "GUARANTEED_FOR",
    "TASKS",
    "Columns",
    "Evaluation",
    "Outputs",
    "Part",
    "Plot",
    "Query",
    "Section",
    "Table",
    "Task",
    "caveat",
    "goal_of_method",
    "mismatch",
    "of_rule",
    "pose",
]

# The first that fits is taken.
TASKS: dict[str, Task] = {
    task.name: task for task in (Labels(), Deferral(), CostTable(), Sets(), Classes())
}


def goal_of_method(method: Method) -> Goal | None:
    return goal_of_rule(as_rule(method.rule)) if method.cost is None else Cost(method.cost)


def pose(
    data: Dataset, asked: Goal | None = None, method: Method | None = None
) -> tuple[Task, Goal]:
    """The task and its goal. Where none was asked for, the user's own `method` may have one."""
    wish = asked or (None if method is None else goal_of_method(method))
    task = next(task for task in TASKS.values() if task.holds(data, wish))
    return task, task.goal(wish, data, method)


def of_rule(rule: Rule) -> Task:
    """For a rule's file, which comes with no data."""
    return next(task for task in TASKS.values() if task.is_read_by(rule))
