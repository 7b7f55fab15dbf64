"""Choose the Python modules that a browser needs, and strip them to shrink the download."""

import ast
import re
from collections.abc import Iterator
from importlib.resources import files

from nearveil.advertising.slot.downloads import Files

# What Pyodide, NumPy and msgspec import as they start, and a few that are imported later. `random`
# must not be here: every start from the stored memory would repeat the numbers that it draws.
_STANDARD = """
    __future__ _collections_abc _colorize _compat_pickle _opcode_metadata _py_warnings _pyodide
    _strptime _weakrefset annotationlib ast base64 bisect calendar codeop collections contextlib
    contextvars copy copyreg dataclasses datetime decimal dis encodings/__init__ encodings/aliases
    encodings/ascii encodings/latin_1 encodings/utf_8 encodings/utf_8_sig enum fnmatch functools
    glob hashlib heapq importlib/__init__ importlib/_abc importlib/abc inspect json keyword
    linecache locale numbers opcode operator os pathlib pickle pyodide/code pyodide/ffi/__init__ re
    reprlib string struct textwrap threading token tokenize traceback types typing uuid warnings
    weakref
""".split()  # noqa: SIM905
_UNUSED_NUMPY = """
    _build_utils _pyinstaller conftest core ctypeslib distutils doc f2py ma matlib polynomial random
    testing lib/recfunctions lib/_user_array_impl typing/mypy_plugin
""".split()  # noqa: SIM905
_NUMPY_EXTENSIONS = ("numpy/_core/_multiarray_umath.", "numpy/fft/_pocketfft_umath.")
_RANDOM = r"numpy/random/[^/]+\.(py|so)"
_STAND_INS = {
    # NumPy imports these as it starts. They hold documentation, and LAPACK, which no client calls.
    "numpy/_core/_add_newdocs.py": b"",
    "numpy/_core/_add_newdocs_scalars.py": b"",
    "numpy/linalg/_umath_linalg.py": b"",
    # `unique` and `median` ask this, and no client makes a masked array.
    "numpy/ma.py": b"is_masked = isMaskedArray = lambda array: False",
    # NumPy imports this only to describe the machine when it is asked to.
    "platform.py": b"",
    # No client uses an event loop or installs packages, which would import much besides.
    # Pyodide copies its memory only if Python holds these two objects of JavaScript.
    "asyncio.py": b"",
    "pyodide/__init__.py": b"from pyodide_js._api import scheduleCallback",
    "pyodide/_package_loader.py": (
        b"from collections import UserString\n"
        b"from pyodide_js import loadedPackages\n"
        b"SITE_PACKAGES = DSO_DIR = UserString('/usr/lib')\n"
        b"def init_loaded_packages(): pass"
    ),
}

_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def libraries(standard: Files, numpy: Files, msgspec: Files) -> Files:
    """Return the parts of the standard library and of the two wheels that the client can import."""
    kept = {name: code for name, code in standard.items() if _is_within(name, _STANDARD)}
    kept |= {name: code for name, code in msgspec.items() if name.endswith(".so")}
    kept |= {name: code for name, code in numpy.items() if name.startswith(_NUMPY_EXTENSIONS)}
    for name, code in (numpy | msgspec).items():
        unused = "/tests/" in name or _is_within(name.removeprefix("numpy/"), _UNUSED_NUMPY)
        if name.endswith(".py") and not unused:
            kept[name] = code
    kept |= _STAND_INS
    return _all_stripped(kept)


def numpy_random(standard: Files, numpy: Files) -> Files:
    """Return numpy.random and its imports. A browser fetches it only for a route that hashes."""
    kept = {name: standard[name] for name in ("hmac.py", "random.py", "secrets.py")}
    kept |= {name: code for name, code in numpy.items() if re.fullmatch(_RANDOM, name)}
    return _all_stripped(kept)


def imported_by(entry: str) -> Files:
    """Return one module of nearveil, with all the others that it may import."""
    found: Files = {}
    waiting, root = [entry], files("nearveil")
    while waiting:
        package, *parts = waiting.pop().split(".")
        stems = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        paths = ["__init__.py", *(f"{s}{end}.py" for s in stems for end in ("", "/__init__"))]
        for path in paths if package == "nearveil" else []:
            if (name := f"nearveil/{path}") not in found and (root / path).is_file():
                found[name] = _stripped((root / path).read_bytes())
                waiting += _imports(ast.parse(found[name]))
    return found


def _imports(node: ast.AST) -> Iterator[str]:
    """Yield every imported name that may be a module, except those imported only for typing."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from _imports(child)


def _is_within(name: str, modules: list[str]) -> bool:
    return any(name == f"{module}.py" or name.startswith(f"{module}/") for module in modules)


def _all_stripped(kept: Files) -> Files:
    return {name: _stripped(code) if name.endswith(".py") else code for name, code in kept.items()}


def _stripped(code: bytes) -> bytes:
    """Remove comments and empty the docstrings. Some modules edit theirs, so they must exist."""
    try:
        tree = ast.parse(code)
    except SyntaxError:  # the browser's Python is newer than this one
        return code
    for node in ast.walk(tree):
        if isinstance(node, _Documented) and ast.get_docstring(node, clean=False):
            node.body[0] = ast.Expr(ast.Constant(""))
    return ast.unparse(tree).encode()
