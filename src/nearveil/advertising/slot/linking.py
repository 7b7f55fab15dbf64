"""Join the page's scripts into one, since a browser spends milliseconds on each, even if cached.

This reads only the few forms of `import` and `export` that the scripts in static/ use.
"""

import re

from nearveil.advertising.slot.downloads import Files

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def linked(entry: str, scripts: Files, folder: str) -> bytes:
    """Return a classic script that runs `entry` and all its imports, each in a scope of its own.

    Calls of `import()` are rewritten to load from `folder`, which holds the original scripts.
    """
    scopes: dict[str, str] = {}

    def add(name: str) -> None:
        source = scripts[name].decode().replace('import(".', f'import("./{folder}/.')
        for _, imported in _IMPORT.findall(source):
            if imported not in scopes:
                add(imported)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        scopes[name] = f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();\n'

    add(entry)
    opening = '(() => {\n"use strict";\nconst modules = {};\n'
    script = "\n".join([opening, *scopes.values(), "})();\n"])
    # Unlike a module, a plain script is read in its page's encoding, which need not be UTF-8.
    return script.encode("ascii", errors="backslashreplace")
