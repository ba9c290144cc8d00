"""Every public name, signature and flag is a promise. `public_api.txt` holds them all.

That file only grows: a signature that gains an optional argument gets a new line beside the old.
To add the new lines: python -m tests.test_public_api
"""

import ast
import dataclasses
import importlib
import inspect
import pathlib
import re

import jaxreject
from jaxreject.cli import main

PINNED = pathlib.Path(__file__).with_name("public_api.txt")


def signature(function):
    def bare(parameter):
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = default.__name__
        elif dataclasses.is_dataclass(default):
            default = type(default).__name__
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(p) for p in parameters if p.name not in ("self", "cls")]))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxreject")]
    fields = getattr(cls, "_fields", getattr(cls, "__dataclass_fields__", ()))
    names = {*fields, *(name for base in ours for name in vars(base))}
    # scikit-learn adds these to an estimator, and which ones depends on its version.
    names = {name for name in names if not re.fullmatch(r"set_\w+_request", name)}
    for name in sorted(name for name in names if name == "__call__" or name[0] != "_"):
        member = None if name in fields else getattr(cls, name)
        yield name + (signature(member) if inspect.isroutine(member) else "")


def describe(name, value):
    if not callable(value):
        return [f"{name} = {value!r}"]
    if not inspect.isclass(value):
        return [name + signature(value)]
    if issubclass(value, BaseException):
        return [f"{name}: {value.__base__.__name__}"]
    made_by = value.__new__ if issubclass(value, tuple) else value.__init__
    made = "" if made_by is object.__init__ else signature(made_by).replace("_cls, ", "")
    return [name + made, *(f"{name}.{member}" for member in members(value))]


def public_modules():
    named = (getattr(jaxreject, name) for name in jaxreject.__all__)
    return [module for module in named if inspect.ismodule(module)]


def surface():
    lines = describe("InputError", jaxreject.InputError)
    for module in public_modules():
        for name in sorted(module.__all__):
            lines += describe(f"{module.__name__.split('.')[1]}.{name}", getattr(module, name))
    for name, command in sorted(main.commands.items()):
        lines += [f"jaxreject {name} {parameter.opts[0]}" for parameter in command.params]
    return lines


def parameters(line):
    """Each parameter's name, default and place, which is None for a keyword."""
    text = line[line.index("(") :].replace("<factory>", "factory")
    arguments = ast.parse(f"def f{text}: pass").body[0].args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    places = [*range(len(defaults)), *[None] * len(arguments.kwonlyargs)]
    names = [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]
    texts = [default and ast.unparse(default) for default in (*defaults, *arguments.kw_defaults)]
    open_ended = {(a.arg, "*", None) for a in (arguments.vararg, arguments.kwarg) if a}
    return {*zip(names, texts, places, strict=True), *open_ended}


def is_kept_by(promised, line):
    if promised == line or "(" not in promised or not line.startswith(promised.split("(")[0] + "("):
        return promised == line
    old, new = parameters(promised), parameters(line)
    return old <= new and all(default is not None for _, default, _ in new - old)


def test_every_pinned_line_still_holds():
    lines = surface()
    pinned = PINNED.read_text().splitlines()
    assert [old for old in pinned if not any(is_kept_by(old, line) for line in lines)] == []
    assert is_kept_by("f(a, *, b=1)", "f(a, c=2, *, b=1, d=None)")
    for broken in (
        "f(a, *, b=2)",
        "f(c=2, a=0, *, b=1)",
        "f(a, *, b=1, d)",
        "f(a)",
        "g(a, *, b=1)",
    ):
        assert not is_kept_by("f(a, *, b=1)", broken)


def test_the_whole_surface_is_pinned():
    assert set(surface()) - set(PINNED.read_text().splitlines()) == set()


def test_every_public_name_is_in_the_reference_with_a_docstring():
    pages = "".join(page.read_text() for page in PINNED.parents[1].glob("docs/api/*.md"))
    listed = set(map(importlib.import_module, re.findall(r"^::: (\S+)", pages, re.MULTILINE)))
    assert listed == set(public_modules())
    values = [getattr(module, name) for module in listed for name in module.__all__]
    assert [value for value in values if callable(value) and not value.__doc__] == []


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines()
    added = [line for line in surface() if line not in pinned]
    PINNED.write_text("\n".join([*pinned, *added]) + "\n")
