"""Kinds of problem, one a file. The data decides which it is, once; nothing later asks again."""

from jaxreject._tasks._classes import Classes
from jaxreject._tasks._labels import Labels
from jaxreject._tasks._report import Part, Plot, Section, Table
from jaxreject._tasks._task import Columns, Evaluation, Outputs, Task
from jaxreject.data import Dataset
from jaxreject.posthoc import Rule

__all__ = [
    "TASKS",
    "Columns",
    "Evaluation",
    "Outputs",
    "Part",
    "Plot",
    "Section",
    "Table",
    "Task",
    "of_data",
    "of_rule",
]

# The first that fits is taken.
TASKS: dict[str, Task] = {task.name: task for task in (Labels(), Classes())}


def of_data(data: Dataset) -> Task:
    return next(task for task in TASKS.values() if task.holds(data))


def of_rule(rule: Rule) -> Task:
    """For a rule's file, which comes with no data."""
    return next(task for task in TASKS.values() if task.is_read_by(rule))
