"""A pickle names a class or a function by its module, so only public modules may be named."""

import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType


def publish(package: str, formerly: Mapping[str, Iterable[str]] | None = None) -> None:
    """Makes new pickles name `package` for everything in its `__all__`.

    `formerly` maps each private module that is gone, and that older pickles name, to those names.
    """
    members = vars(sys.modules[package])
    for name in members["__all__"]:
        if isinstance(members[name], (type, FunctionType)):
            members[name].__module__ = package
    for module, names in (formerly or {}).items():
        stand_in = ModuleType(f"{package}.{module}")
        vars(stand_in).update({name: members[name] for name in names})
        sys.modules[stand_in.__name__] = stand_in
