"""Refuse the binary vector formats that nearveil does not read, and say how to convert each."""

import codecs

from nearveil.errors import InputError
from nearveil.tables import PackedFile
from nearveil.tables.packed import SQLITE_SIGNATURE

_ROWS = (
    "a = np.fromfile(FILE, '{type}'); "
    "a = a.reshape(-1, int(a[:{at}].view('<i4')[0]) + {at})[:, {at}:]"
)
_BLOCK = "a = np.fromfile(FILE, '{type}', offset=8).reshape(np.fromfile(FILE, '<u4', 2))"
_TRUSTED = ", which can run code, so load it only if you trust it"

_BY_SUFFIX = {
    ".bvecs": ("a .bvecs file", _ROWS.format(type="u1", at=4)),
    ".ivecs": ("an .ivecs file", _ROWS.format(type="<i4", at=1)),
    ".fbin": ("an .fbin file", _BLOCK.format(type="<f4")),
    ".u8bin": ("a .u8bin file", _BLOCK.format(type="u1")),
    ".i8bin": ("an .i8bin file", _BLOCK.format(type="i1")),
    ".safetensors": (
        "a safetensors file",
        "from safetensors.numpy import load_file; a = max(load_file(FILE).values(), key=np.size)",
    ),
    **dict.fromkeys(
        (".pt", ".pth"),
        ("a PyTorch file", "import torch; a = torch.load(FILE, 'cpu').detach().float().numpy()"),
    ),
    **dict.fromkeys(
        (".faiss", ".index"),
        (
            "a Faiss index",
            "import faiss; i = faiss.read_index(FILE); a = i.reconstruct_n(0, i.ntotal)",
        ),
    ),
    **dict.fromkeys(
        (".pkl", ".pickle"),
        (f"a pickle{_TRUSTED}", "a = np.load(FILE, allow_pickle=True)"),
    ),
    **dict.fromkeys(
        (".bin", ".raw", ".f32"),
        (
            "binary data that does not state its shape",
            "a = np.fromfile(FILE, '<f4').reshape(-1, DIMENSIONS)",
        ),
    ),
}
_ARROW = "import polars as pl; pl.{}(FILE).write_parquet('items.parquet')"
_BY_SIGNATURE = {
    b"\x89HDF\r\n\x1a\n": (
        "an HDF5 file",
        "import h5py; f = h5py.File(FILE); a = f['train' if 'train' in f else [*f][0]][:]",
    ),
    b"MATLAB 5.0": (
        "a MATLAB file",
        "from scipy.io import loadmat; a = max(loadmat(FILE).values(), key=np.size)",
    ),
    b"ARROW1\0": ("an Arrow or Feather file", _ARROW.format("read_ipc")),
    b"\xff\xff\xff\xff": ("an Arrow stream", _ARROW.format("read_ipc_stream")),
    b"Obj\x01": ("an Avro file", _ARROW.format("read_avro")),
    SQLITE_SIGNATURE: (
        "a SQLite database",
        "import polars as pl, sqlite3; pl.read_database('SELECT * FROM items', "
        "sqlite3.connect(FILE)).write_parquet('items.parquet')",
    ),
}
_WORD2VEC = (
    "a binary word2vec file",
    "from gensim.models import KeyedVectors as K; "
    "a = K.load_word2vec_format(FILE, binary=True).vectors",
)
SUFFIXES = *_BY_SUFFIX, ".h5", ".hdf5", ".arrow", ".feather", ".avro"


def refuse_foreign(file: PackedFile) -> None:
    head, suffix = file.head, file.path.suffix.lower()
    known = next((one for start, one in _BY_SIGNATURE.items() if head.startswith(start)), None)
    if suffix == ".bin" and head.partition(b"\n")[0].replace(b" ", b"", 1).isdigit():
        known = _WORD2VEC
    # A format that is read is told from its content, whatever the file is called.
    is_text = b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_read = is_text or head.startswith((b"PAR1", b"\x93NUMPY"))
    if not (known := known or (None if is_read else _BY_SUFFIX.get(suffix))):
        return
    name, code = known
    if "write_parquet" not in code:
        code = f"import numpy as np; {code}; np.save('vectors.npy', a)"
    raise InputError(
        f"{file.path} is {name}. nearveil does not read that; convert it in Python with: "
        + code.replace("FILE", repr(str(file.path)))
    )
