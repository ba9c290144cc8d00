"""The `jaxreject` command. Each subcommand imports JAX only when it runs, so help is instant."""

import functools
import warnings
from typing import Any

import click

from jaxreject._errors import NoteWarning
from jaxreject.cli._process import collect_seldom
from jaxreject.cli._process import explaining_failures as explaining_failures
from jaxreject.cli._process import keep_freed_memory as keep_freed_memory
from jaxreject.cli._rules import calibrate, evaluate, predict
from jaxreject.cli._train import compare, train
from jaxreject.cli._verify import verify

__all__ = ["main"]


class _Commands(click.Group):
    def _spell(self, ctx: click.Context, name: str, value: str) -> str:
        """An option by its flag: the running command's or, if that has none, another's.

        One that only Python has keeps its name.
        """
        running = self.commands.get(ctx.invoked_subcommand or "", self)
        for command in (running, *self.commands.values()):
            for parameter in command.params:
                if isinstance(parameter, click.Option) and parameter.name == name:
                    return f"{parameter.opts[0]} {value}".rstrip()
        return f"`{name}={value}`" if value else f"`{name}`"

    def invoke(self, ctx: click.Context) -> Any:
        collect_seldom()
        with explaining_failures(functools.partial(self._spell, ctx)):
            warnings.simplefilter("ignore", NoteWarning)  # The commands print these in place.
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxreject")
def main() -> None:
    """Train and calibrate classifiers with a reject option, and verify losses.

    Run `jaxreject COMMAND --help` for the options of a command.
    """


for command in (train, predict, calibrate, evaluate, compare, verify):
    main.add_command(command)
