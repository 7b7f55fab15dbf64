"""Write the static files that a publisher hosts."""

import json
import os
from importlib.resources import files
from pathlib import Path

from nearveil.ads.reporting import HPKE_INFO
from nearveil.advertising.slot import modules
from nearveil.advertising.slot.downloads import Files
from nearveil.advertising.slot.linking import linked
from nearveil.advertising.slot.runtime import digest, pack, runtime_files
from nearveil.core.files import replacing
from nearveil.core.genre_kinds import NO_INTEREST, SENSITIVE
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError

ENTRY = "slot.js"
_WORKER_ENTRY = "slot-worker.js"


def write_slot(folder: str | os.PathLike[str], *, progress: Progress = silent) -> list[Path]:
    """Write the slot into a folder, and return its files. The first call downloads Pyodide.

    All but `slot.js` and `slot-worker.js` lie in folders named by their contents, so browsers may
    cache them for ever. Folders of an earlier release are kept, since an open page may need them.
    """
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder for the slot's files")
    runtime = runtime_files(progress)
    runtime_folder = f"runtime-{digest(runtime)}"
    client = _client_files(runtime_folder)
    worker_entry = client.pop("slot_worker.js")
    client_folder = f"client-{digest(client)}"
    contents = {f"{runtime_folder}/{name}": content for name, content in runtime.items()}
    contents |= {f"{client_folder}/{name}": content for name, content in client.items()}
    contents[_WORKER_ENTRY] = worker_entry.replace(b"CLIENT", client_folder.encode())
    # This is written last, so that a live site never refers to files that it lacks.
    contents[ENTRY] = linked("page.js", client, client_folder)
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as file:
            file.write(content)
    return [folder / name for name in contents]


def _client_files(runtime_folder: str) -> Files:
    static = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
    # As a script, the styles need no request of their own and no style-src permission.
    style = f"export const css = {json.dumps(static.pop('style.css').decode())};\n"
    for name in "python.js", "seal.js":
        static[name] = static[name].replace(b"RUNTIME", runtime_folder.encode())
    static["seal.js"] = static["seal.js"].replace(b"HPKE_INFO", HPKE_INFO)
    left_out = " ".join([*NO_INTEREST, *SENSITIVE]).encode()
    static["tag.js"] = static["tag.js"].replace(b"LEFT_OUT_GENRES", left_out)
    client = pack(modules.imported_by("nearveil.ads.browser"))
    return static | {"style.js": style.encode(), "nearveil.xz": client}
