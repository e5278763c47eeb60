"""Prints the wheel's public API, one name a line. Annotations vary by version, so none show."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

MODULES = ["compile_runner", "embodied", "minari", "ray", "returns", "sb3", "torch", "torchrl"]
SUBMODULES = ["limiters", "replay", "selectors", "streams"]
PROTOCOLS = ["call", "contains", "delitem", "enter", "getitem", "iter", "len", "next", "setitem"]


def signature(function: Any) -> str:
    try:
        own = inspect.signature(function)
    except ValueError:
        return "(...)"
    bare = [parameter.replace(annotation=parameter.empty) for parameter in own.parameters.values()]
    return str(own.replace(parameters=bare, return_annotation=own.empty))


def members(path: str, kind: type) -> Iterator[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stepwell")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    for name in sorted(names):
        if not name.startswith("_") or name.strip("_") in PROTOCOLS:
            member = getattr(kind, name, None)
            yield f"{path}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def lines(module: str) -> Iterator[str]:
    names = vars(importlib.import_module(module))
    for name in names["__all__"]:
        value, path = names[name], f"{module}.{name}"
        if not callable(value):
            yield path
        elif not isinstance(value, type):
            yield path + signature(value)
        else:
            bases = [base.__name__ for base in value.__bases__ if base.__name__[0].isupper()]
            # The package alone makes those whose constructors take private things.
            is_made = "native." not in str(getattr(value.__init__, "__annotations__", ""))  # type: ignore[misc]
            is_made = is_made and not path.startswith(
                ("stepwell.ray.Sampler", "stepwell.ray.Writer", "stepwell.ray.Vector")
            )
            yield (
                path
                + (signature(value) if is_made else "")
                + (f" is a {', '.join(bases)}" if bases else "")
            )
            yield from members(path, value)


if __name__ == "__main__":
    packages = [f"stepwell.{name}" for name in MODULES]
    packages += [f"stepwell.embodied.{name}" for name in SUBMODULES]
    for package in ["stepwell", *sorted(packages)]:
        print(*lines(package), sep="\n")
