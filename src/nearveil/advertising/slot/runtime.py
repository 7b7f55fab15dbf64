"""Build Python for the browser from Pyodide, NumPy and msgspec. The packed result is cached."""

import hashlib
import io
import json
import lzma
import zipfile
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from nearveil.advertising.slot import modules
from nearveil.advertising.slot.downloads import HPKE, MSGSPEC, NUMPY, PYODIDE, XZ, Files, unzip
from nearveil.advertising.slot.webassembly import without_unused
from nearveil.core.files import replacing
from nearveil.core.home import cache_folder, is_guarded
from nearveil.core.work import Progress

_HERE = files("nearveil.advertising.slot")
_RECIPE = ("downloads.py", "modules.py", "runtime.py", "webassembly.py", "licences/notice.txt")
_PACKING = "Packing Python for browsers, once"
# The decoder is a UMD script, which finds no place for its exports in a module unless given one.
_XZ_MODULE = (
    b"const exports = {}, require = () => {};\n%b\nexport default exports['xz-decompress'];"
)


def runtime_files(progress: Progress) -> Files:
    """Return the runtime's files. They change only when a pinned package or its trimming does."""
    cache = cache_folder("slot")
    if cache:
        with suppress(OSError):
            cache.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Downloads are checked against their pins, but a packed copy is trusted, and readers run it.
    if not cache or not is_guarded(cache):
        return _make(cache, progress)
    recipe = digest({name: _HERE.joinpath(name).read_bytes() for name in _RECIPE})
    packed = cache / f"runtime-{recipe}.zip"
    with ExitStack() as held:
        with suppress(OSError):  # A read-only cache has no writers to wait for.
            held.enter_context(FileLock(cache / "lock"))
        with suppress(OSError, zipfile.BadZipFile):
            return unzip(packed.read_bytes())
        made = _make(cache, progress)
        with suppress(OSError), replacing(packed) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in made.items():
                archive.writestr(name, content)
        return made


def pack(contents: Files) -> bytes:
    """Pack files as one xz stream: a line of JSON with their names and sizes, then their bytes."""
    ordered = sorted(contents.items(), key=lambda file: (Path(file[0]).suffix, file[0]))
    plain = io.BytesIO()
    plain.write(json.dumps([(name, len(content)) for name, content in ordered]).encode() + b"\n")
    plain.writelines(content for _, content in ordered)
    # Neither WebAssembly nor text is aligned, so positions are no context for the coder.
    coder = {"id": lzma.FILTER_LZMA2, "preset": 6, "pb": 0}
    return lzma.compress(plain.getvalue(), check=lzma.CHECK_CRC32, filters=[coder])


def digest(contents: Files) -> str:
    """Return a short hash of the files' names and contents."""
    hashes = [(name, hashlib.sha256(contents[name]).hexdigest()) for name in sorted(contents)]
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:16]


def _make(cache: Path | None, progress: Progress) -> Files:
    pyodide, numpy, msgspec, xz, hpke = (
        pin.files(cache, progress) for pin in (PYODIDE, NUMPY, MSGSPEC, XZ, HPKE)
    )
    progress(_PACKING, 0, 1)
    standard = unzip(pyodide["python_stdlib.zip"])
    lock = {"info": json.loads(pyodide["pyodide-lock.json"])["info"], "packages": {}}
    wasm = without_unused(pyodide["pyodide.asm.wasm"])
    core = {"pyodide.asm.wasm": wasm, "lock.json": json.dumps(lock).encode()}
    made = {
        # Some servers do not know that .mjs is JavaScript.
        "pyodide.js": pyodide["pyodide.mjs"].partition(b"//# sourceMappingURL")[0],
        "pyodide.asm.js": pyodide["pyodide.asm.mjs"],
        "xz.js": _XZ_MODULE % xz["dist/package/xz-decompress.min.js"],
        "hpke.js": hpke["index.js"],
        "python.xz": pack(core | modules.libraries(standard, numpy, msgspec)),
        "random.xz": pack(modules.numpy_random(standard, numpy)),
        "LICENSES.txt": _licences(numpy | msgspec, hpke),
    }
    progress(_PACKING, 1, 1)
    return made


def _licences(wheels: Files, hpke: Files) -> bytes:
    texts = {
        name: (_HERE / "licences" / f"{name}.txt").read_bytes() for name in ("pyodide", "python")
    }
    texts |= {name: text for name, text in wheels.items() if ".dist-info/licenses/" in name}
    texts["hpke"] = hpke["LICENSE.md"]
    sections = (f"\n\n===== {name} =====\n\n".encode() + text for name, text in texts.items())
    return (_HERE / "licences" / "notice.txt").read_bytes() + b"".join(sections)
