"""The files and the code that a config names, and their hashes."""

import contextlib
import functools
import importlib
import inspect
import modulefinder
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from banditjax.experiments.data.files import existing_file
from banditjax.experiments.grid.identity import digest, file_digest, hashed

_imported: dict[str, dict[str, str]] = {}  # for each module beside a config: its sources' hashes


class Inputs:
    """Finds files and modules from the config's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hashes: dict[str, str] = {}
        self.modules: set[str] = set()  # those beside the config, which workers cannot import
        self.function = functools.cache(self._function)

    def file(self, name: str | os.PathLike[str]) -> tuple[Path, str]:
        """The path, and a description that changes with the content."""
        name = os.fspath(name)
        path = existing_file(self.folder / Path(name).expanduser())
        if name not in self.hashes:
            self.hashes[name] = file_digest(path)
        return path, hashed(name, self.hashes[name])

    def _function(self, kind: str) -> tuple[Callable[..., Any], str]:
        """Imports "module:function", and describes it by its source."""
        module_name, _, name = kind.partition(":")
        if not all(part.isidentifier() for part in f"{module_name}.{name}".split(".")):
            raise ValueError(f'kind {kind!r} must have the form "module:function"')
        files = self._local_files(module_name)
        sources = {module: file_digest(path) for module, path in files.items()}
        # A module imported earlier may have been edited since, or be another folder's.
        if any(not sources.items() <= _imported.get(module, {}).items() for module in sources):
            for module in sources.keys() - self.modules:
                sys.modules.pop(module, None)
                _imported[module] = sources
        self.modules.update(sources)
        with self.on_path():
            importlib.invalidate_caches()
            function: Any = importlib.import_module(module_name)
        function = functools.reduce(getattr, name.split("."), function)
        if not callable(function):
            raise ValueError(f"kind {kind!r} is not a function")
        if not sources:
            with contextlib.suppress(TypeError, OSError):  # it may have no source file
                path = Path(inspect.getfile(inspect.unwrap(function)))
                sources = {function.__module__: file_digest(path)}
        self.hashes.update({f"module {module}": sha for module, sha in sources.items()})
        return function, hashed(kind, digest(sorted(sources.items()) or function))

    def _local_files(self, module_name: str) -> dict[str, Path]:
        """The module, if it is beside the config, and all that it imports from there."""
        finder = modulefinder.ModuleFinder([str(self.folder)], excludes=["banditjax"])
        # The finder fails on a package with no __init__.py, and the import reports bad syntax.
        with contextlib.suppress(ImportError, AttributeError, SyntaxError):
            finder.import_hook(module_name)  # type: ignore[attr-defined]
        found = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
        return {
            name: Path(file)
            for name, file in found.items()
            if file and name not in sys.stdlib_module_names
        }

    @contextlib.contextmanager
    def on_path(self) -> Iterator[None]:
        # No bytecode is cached, since Python would miss an edit made within the same second.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, str(self.folder))
        try:
            yield
        finally:
            sys.path.remove(str(self.folder))
            sys.dont_write_bytecode = before
