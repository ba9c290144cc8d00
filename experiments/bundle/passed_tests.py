"""A pytest plugin by which a stopped run of the tests goes on with those that have not passed."""

import pytest

from experiments.bundle.stages import WORK

_NAME = f"{WORK}/passed_tests.txt"


class _Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._path = config.rootpath / _NAME

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                print(report.nodeid, file=file)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.OK:
            self._path.unlink(missing_ok=True)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process.
        config.pluginmanager.register(_Recorder(config))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    path = config.rootpath / _NAME
    passed = set(path.read_text("utf-8").splitlines()) if path.exists() else set()
    for item in items:
        if item.nodeid in passed:
            item.add_marker(pytest.mark.skip("passed in an earlier call"))
