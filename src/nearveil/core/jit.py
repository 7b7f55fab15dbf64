"""The decorator that every Numba kernel goes through, and the cache of its machine code.

Numba's `cache=True` fails at import when no folder is writable, unpickles from folders that
strangers may write to, and notices edits only to the kernel's own file. This cache has none of
those faults. Where it has no safe folder, a kernel is compiled in memory.
"""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from numba import config, njit
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult

from nearveil.core.home import cache_folder, is_guarded


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on its first call, to run without the GIL. The options are Numba's."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = njit(nogil=True, **options)(function)
        compiled._cache = _KernelCache(function)
        return compiled

    return decorate


class _KernelCache(NullCache):  # type: ignore[misc]
    """A cache whose file names cover all that shapes the code, so it never loads outdated code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Read now, since an upgrade may replace the files before the kernel's first call.
        self._sources = _sources_digest(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for folder in filter(is_guarded, self._folders()):
            file = self._file(folder, signature, context.codegen())
            try:
                if stored := file.load(signature):
                    return CompileResult._rebuild(context, *stored)
            except Exception:  # A damaged pickle may raise anything.
                with suppress(OSError):
                    file.flush()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        for folder in self._folders():
            with suppress(OSError):
                folder.mkdir(mode=0o755, parents=True, exist_ok=True)
                if is_guarded(folder):
                    self._file(folder, signature, result.codegen).save(signature, result._reduce())
                    return

    def _folders(self) -> Iterator[Path]:
        if config.CACHE_DIR:
            yield Path(config.CACHE_DIR, "nearveil")
            return
        yield Path(self._function.__code__.co_filename).with_name("__pycache__")
        if folder := cache_folder("kernels"):
            yield folder

    def _file(self, folder: Path, signature: Any, codegen: Any) -> Any:
        names = self._function.__globals__
        constants = {name: value for name, value in names.items() if isinstance(value, Number)}
        machine = sys.implementation.cache_tag, np.__version__, codegen.magic_tuple()
        key = repr((self._sources, constants, machine, signature))
        name = f"{self._function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        return IndexDataCacheFile(str(folder), name, key)


@cache
def _sources_digest(module: str) -> str:
    """Hash a module's source, with that of every module of its package that it imports."""
    package, modules, digest = module.partition(".")[0], [module], hashlib.sha256()
    for name in modules:
        spec: Any = sys.modules[name].__spec__
        source = spec.loader.get_data(spec.origin)  # This reads from a zip file too.
        digest.update(name.encode() + hashlib.sha256(source).digest())
        for imported in _imports(source):
            is_ours = imported.partition(".")[0] == package and imported in sys.modules
            if is_ours and imported not in modules:
                modules.append(imported)
    return digest.hexdigest()


def _imports(source: bytes) -> Iterator[str]:
    """Return the dotted names that a module imports at its top level. Some are not modules."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            yield statement.module
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
