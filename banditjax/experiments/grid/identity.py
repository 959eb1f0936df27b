"""Short, stable descriptions of values, by which one run knows another's grid points."""

import dataclasses
import functools
import hashlib
import json
import math
import os
import pickle
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_LONGEST_LIST = 80  # characters; a longer one is described by its hash
_LIBRARIES = tuple(
    {f"{Path(__file__).parents[2]}{os.sep}"}
    | {sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")}
)


def is_library(file: str) -> bool:
    """Whether a source file is installed code, as against the user's."""
    return file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as a Python one. A float32 0.01 stays 0.01."""
    if getattr(value, "shape", None) != ():
        return value
    scalar = np.asarray(value)[()]
    return float(str(scalar)) if isinstance(scalar, np.float32) else np.asarray(value).item()


def describe(value: Any) -> Any:
    """A JSON scalar. Numbers that are equal, such as 1e4 and 10000, get the same one."""
    value = plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = (repr(item) if isinstance(item, str) else str(describe(item)) for item in value)
        text = f"[{', '.join(items)}]"
        return text if len(text) <= _LONGEST_LIST else hashed("list", digest(text))
    return hashed(getattr(value, "__name__", type(value).__name__), digest(value))


def as_json(value: Any) -> Any:
    """A config in full, with descriptions for its Python objects."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return value if isinstance(value, float) and math.isfinite(value) else describe(value)


def canonical(spec: Any) -> str:
    return json.dumps(spec, sort_keys=True)


def hashed(name: str, sha256: str) -> str:
    return f"{name} (sha256 {sha256[:16]})"


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(value: Any, within: tuple[int, ...] = ()) -> str:
    """A hash of any object's content. A function's covers its code and the values that it uses."""
    if id(value) in within:
        return ""
    if hasattr(value, "__array__") and hasattr(value, "dtype") and not isinstance(value, type):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            numbers = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
            return digest(f"{array.shape} {array.dtype} {numbers}")
        value = array.tolist()
    if value is None or isinstance(value, int | float | str | bytes | range):
        return hashlib.sha256(repr(value).encode()).hexdigest()
    return digest(" ".join(digest(part, (*within, id(value))) for part in _parts(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        members = [item for base in value.__mro__ for item in vars(base).items()]
        kept = [item for item in members if is_users(item[1])]
        numbers = [
            item for item in members if isinstance(item[1], int | float) and item[0][0] != "_"
        ]
        return [value.__qualname__, *kept, *(numbers if kept else ())]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    if hasattr(value, "__wrapped__"):  # such as a jitted function
        return [value.__wrapped__]
    try:
        return [type(value), pickle.dumps(value, protocol=5)]
    except (pickle.PicklingError, TypeError, AttributeError):
        return [type(value), getattr(value, "__dict__", None)]


def _function_parts(function: types.FunctionType) -> list[Any]:
    # A cell whose variable was never assigned has nothing to read.
    cells = [cell for cell in function.__closure__ or () if cell != types.CellType()]
    parts: list[Any] = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
    if is_users(function):
        names = sorted(_names(function.__code__) & function.__globals__.keys())
        parts += [function.__code__, *(function.__globals__[name] for name in names)]
    return [*parts, *(cell.cell_contents for cell in cells)]


def is_users(member: Any) -> bool:
    function = getattr(member, "fget", getattr(member, "__func__", member))
    if not isinstance(function, types.FunctionType):
        return False
    generated = function.__name__.startswith("__") and function.__code__.co_filename == "<string>"
    return not generated and not is_library(function.__code__.co_filename)


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*inner)
