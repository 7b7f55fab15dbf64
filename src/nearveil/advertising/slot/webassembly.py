"""Blank the parts of Pyodide's WebAssembly that no client can reach, so that they pack to nothing.

Pyodide links all of CPython's C modules into one file. Nothing moves here: a function's body
becomes a trap, and a table of data becomes zeros. The functions are found by name, but the tables
only by address, so find those again in a disassembly whenever Pyodide's pin changes.
"""

import io
from collections.abc import Iterator

TABLES_FOUND_IN = "pyodide-314.0.8.tgz"
_UNUSED_TABLES = (
    range(801_000, 1_389_000),  # the Chinese, Japanese and Korean codecs
    range(1_574_000, 2_020_320),  # the names of Unicode's characters
    range(2_827_936, 2_946_896),  # the C library's own codecs, for `iconv`
)
# liblzma, SQLite, Zstandard and bzip2 lie between these, and only their Python modules call them.
_FIRST_UNUSED, _NEXT_USED = b"lzma_version_number", b"adler32_z"
# Equal functions were merged, so a short one among those may also serve as `floor`, say.
_SHORTEST_BLANKED = 64

_IMPORTS, _EXPORTS, _CODE, _DATA = 2, 7, 10, 11
_FUNCTION, _END = 0, b"\x0b"


class _Module(io.BytesIO):
    """Reads the binary format: https://webassembly.github.io/spec/core/binary/modules.html"""

    def number(self) -> int:
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + (self.number() << 7)

    def name(self) -> bytes:
        return self.read(self.number())

    def entries(self, section: int) -> range:
        """Seek to a section's first entry, and return the range of its entries."""
        self.seek(8)
        while self.number() != section:
            self.seek(self.number(), io.SEEK_CUR)
        self.number()
        return range(self.number())

    def imported_functions(self) -> int:
        """Count the imported functions, which come first in the numbering of functions."""
        count = 0
        for _ in self.entries(_IMPORTS):
            _, _, kind, _ = self.name(), self.name(), self.number(), self.number()
            if kind == _FUNCTION:
                count += 1
            else:  # Pyodide imports only globals besides, and this says whether one may change.
                self.number()
        return count

    def exports(self) -> Iterator[tuple[bytes, int]]:
        for _ in self.entries(_EXPORTS):
            name, _, index = self.name(), self.number(), self.number()
            yield name, index


def without_unused(wasm: bytes) -> bytes:
    module = _Module(wasm)
    _blank_functions(module)
    _blank_tables(module)
    return module.getvalue()


def _blank_functions(module: _Module) -> None:
    exports, imported = dict(module.exports()), module.imported_functions()
    unused = range(exports[_FIRST_UNUSED] - imported, exports[_NEXT_USED] - imported)
    for index in module.entries(_CODE):
        size = module.number()
        if index in unused and size >= _SHORTEST_BLANKED:
            module.write(bytes(size - 1) + _END)  # no locals, and then `unreachable` throughout
        else:
            module.seek(size, io.SEEK_CUR)


def _blank_tables(module: _Module) -> None:
    for _ in module.entries(_DATA):
        module.read(2)  # an active segment, and `i32.const`
        address, _, size = module.number(), module.read(1), module.number()
        start = module.tell()
        for table in _UNUSED_TABLES:
            if shared := range(max(address, table.start), min(address + size, table.stop)):
                module.seek(start + shared.start - address)
                module.write(bytes(len(shared)))
        module.seek(start + size)
