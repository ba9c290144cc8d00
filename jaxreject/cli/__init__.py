"""The `jaxreject` command. Each subcommand imports JAX only when it runs, so help is instant."""

import warnings
from typing import Any

import click

from jaxreject._errors import InputError, Interrupted
from jaxreject.cli._calibrate import calibrate
from jaxreject.cli._predict import predict
from jaxreject.cli._train import train
from jaxreject.cli._verify import verify

__all__ = ["main"]


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


class _Commands(click.Group):
    """Shows what the user can mend as a message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except Interrupted as stop:
            click.echo(stop, err=True)
            ctx.exit(stop.exit_status)
        except BrokenPipeError:
            raise  # Click ends quietly on this one.
        except (InputError, FloatingPointError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxreject")
def main() -> None:
    """Classifiers that abstain when that is cheaper than a mistake."""


for command in (train, predict, calibrate, verify):
    main.add_command(command)
