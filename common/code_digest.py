"""Digests of code, so that a cache key changes with the code that computed the value."""

import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
PROJECT_PACKAGES = {"common", "alz_xai", "gi_xai"}


def compute_code_digest(*sources: Any) -> str:
    """Digest the code that computes a cached value.

    Args:
        *sources: Functions and classes, as they are loaded now, with the helpers and constants that they refer to.
            Installed libraries are not followed. A string names a module, whose file is read without importing it.

    Returns:
        A digest that is the same in every process, and changes when that code does.
    """
    running_digest, visited_ids = hashlib.sha256(), set[int]()
    for source in sources:
        for part in [_read_module(source)] if isinstance(source, str) else _iterate_parts(source, visited_ids):
            running_digest.update(part if isinstance(part, bytes) else part.encode())
    return running_digest.hexdigest()[:32]


@functools.cache
def _read_module(name: str) -> bytes:
    return Path(str(importlib.util.find_spec(name).origin)).read_bytes()  # type: ignore[union-attr]


def _iterate_parts(value: Any, visited_ids: set[int]) -> Iterator[str | bytes]:
    children: Any = ()
    match value:
        case str() | bytes() | int() | float() | slice() | None:
            yield repr(value)
        case np.ndarray() | np.generic():
            yield value.tobytes()
        case tuple() | list():
            children = value
        case dict():
            children = value.items()
        case frozenset() | set():
            yield repr(sorted(map(repr, value)))
        case functools.partial():
            children = value.func, value.args, value.keywords
        case property():
            children = [value.fget]
        case CodeType():
            children = value.co_code, value.co_names, value.co_consts
        case FunctionType() | type() if _is_library(value) or id(value) in visited_ids:
            yield value.__qualname__
        case FunctionType():
            visited_ids.add(id(value))
            children = list_function_parts(value)
        case type():
            visited_ids.add(id(value))
            # Frameworks add private attributes to a class, which may differ between processes.
            members = {key: item for key, item in vars(value).items() if key[0] != "_" or inspect.isfunction(item)}
            children = value.__bases__, members
        case _ if not isinstance(value, ModuleType):  # methods, and the wrappers that decorators make
            children = [getattr(value, name, None) for name in ("__func__", "__wrapped__")]
    for child in children:
        yield from _iterate_parts(child, visited_ids)


def list_function_parts(function: FunctionType) -> list[Any]:
    """Return what determines the result of `function`: its code, defaults, closure and the globals that it names.

    The last part also holds the attributes that it names of non-library modules.
    """
    names, codes = list[str](), [function.__code__]
    for code in codes:
        names += code.co_names
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in values if isinstance(value, ModuleType) and not _is_library(value)]
    values += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    nonlocals = inspect.getclosurevars(function).nonlocals
    return [function.__code__, function.__defaults__, function.__kwdefaults__, nonlocals, values]


def _is_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    package = name.partition(".")[0]
    is_installed = (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_LIBRARY_DIRECTORIES)
    return package in sys.stdlib_module_names or (is_installed and package not in PROJECT_PACKAGES)
