"""What users may rely on is exactly public_surface.txt. A release never takes a line from it.

After adding something on purpose: python tests/project/test_public_surface.py
"""

import argparse
import dataclasses
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

from ckptlens.cli._main import _COMMANDS, _storage_options
from ckptlens.fs import Registry
from ckptlens.service import create_app

PINNED = Path(__file__).with_name("public_surface.txt")
PROTOCOLS = {"__array__", "__dlpack__", "__enter__", "__getitem__", "__iter__", "__len__"}


def public_modules():
    for layer in "fs", "checkpoint", "service", "cli":
        yield (package := import_module(f"ckptlens.{layer}"))
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                yield import_module(f"{package.__name__}.{module.name}")


def parameters(function):
    signature = inspect.signature(function)
    plain = (type(None), bool, int, float, str, tuple)
    kept = [
        each.replace(
            annotation=each.empty,
            default=each.default if isinstance(each.default, (*plain, type(each.empty))) else ...,
        )
        for each in signature.parameters.values()
        if not each.name.startswith("_") and each.name != "self"
    ]
    return str(inspect.Signature(kept)).replace("Ellipsis", "...")


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("ckptlens")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for base in ours:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            is_written = not dataclasses.is_dataclass(base)
            source = inspect.getsource(constructor) if is_written else ""
            names |= {name for name in constructor.__code__.co_names if f"self.{name}" in source}
    for name in sorted(names):
        if name in PROTOCOLS or not name.startswith(("_", "test_", "model_")):
            value = getattr(kind, name, None)
            yield name + (parameters(value) if inspect.isfunction(value) else "")


def python_names():
    seen = set()
    for module in public_modules():
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield full + parameters(value)
            elif inspect.isclass(value) and issubclass(value, Exception):
                bases = [base.__name__ for base in value.__mro__[1:-3]]
                yield f"{full} [{value.code}] is a {', '.join(bases) or 'Exception'}"
            else:
                yield full
                kind = value if inspect.isclass(value) else type(value)
                if kind not in seen:
                    seen.add(kind)
                    yield from (f"{full}.{member}" for member in members(kind))


def flags(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                yield from flags(f"{command} {name}", below)
        elif action.dest != "help":
            names = action.option_strings or [action.metavar or action.dest.upper()]
            yield from (f"{command} {name}" for name in names)


def command_line():
    yield from flags("$ ckptlens", _storage_options())
    for name in _COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"ckptlens.cli._commands.{name}").configure(parser)
        yield from flags(f"$ ckptlens {name}", parser)


def routes():
    schema = create_app(Registry()).openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} {each['name']}=" for each in operation.get("parameters", []))
    for name, model in schema["components"]["schemas"].items():
        yield from (f"JSON {name}.{field}" for field in model.get("properties", []))


def surface():
    return [*python_names(), *command_line(), *routes()]


def test_the_public_surface_is_the_pinned_one():
    assert set(surface()) == set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    # Lines keep their places, so that a diff shows only what is new.
    places = {x.partition("(")[0]: at for at, x in enumerate(PINNED.read_text().splitlines())}
    lines = sorted(surface(), key=lambda line: places.get(line.partition("(")[0], len(places)))
    PINNED.write_text("".join(f"{line}\n" for line in lines))
