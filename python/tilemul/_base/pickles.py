"""Keeps private module names out of pickles, which name classes and functions by their module."""

import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType


def publish(package: str, formerly: Mapping[str, Iterable[str]] | None = None) -> None:
    """Makes new pickles name `package` for everything in its `__all__`.

    Older pickles name private modules that do not exist. `formerly` maps each such module to the
    names that those pickles look up in it.
    """
    members = vars(sys.modules[package])
    for name in members["__all__"]:
        if isinstance(members[name], (type, FunctionType)):
            members[name].__module__ = package
    for module, names in (formerly or {}).items():
        stand_in = ModuleType(f"{package}.{module}")
        vars(stand_in).update({name: members[name] for name in names})
        sys.modules[stand_in.__name__] = stand_in
