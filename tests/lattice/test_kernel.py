import os
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from nearveil.lattice import kernel
from nearveil.lattice.bank import Bank
from nearveil.lattice.ring import N
from nearveil.lattice.targets import best_target
from nearveil.lattice.tiles import Tiles

SKYLAKE = "+avx2,+avx512f,+avx512bw,+avx512vl"
SHAPES = [(1, 22), (1, 24), (1, 32), (2, 24), (7, 22), (8, 24), (5, 32)]


def stored(matrix):
    """Tiles from top to bottom, each by steps of four columns and then by row."""
    return matrix.reshape(-1, 64, matrix.shape[1] // 4, 4).swapaxes(1, 2).ravel()


def stored_fold(fold):
    return stored(((fold.view(np.uint32) + 0x80808080) ^ 0x80808080).view(np.int8))


def inputs(rng, count, columns):
    words = rng.integers(2**32, size=(count, columns), dtype=np.uint32)
    return words, rng.integers(2**64, size=(count, N), dtype=np.uint64)


@pytest.mark.parametrize(("count", "bits"), SHAPES)
def test_the_scan_equals_exact_integers(count, bits):
    rng = np.random.default_rng(0)
    tiles = [
        Tiles(128, 0, 192, 0, 1004),
        Tiles(64, 64, -1, 1001, 70_000),
        Tiles(64, 128, -1, 1001, 70_000),
        Tiles(192, 128, 0, 71_003, 132),
        Tiles(64, 256, 0, 71_132, 4),
    ]
    blobs = [rng.integers(-128, 128, (own.rows, own.columns), np.int8) for own in tiles]
    blobs[1][:], blobs[2][:] = -128, 127  # these overflow 32 bits, and would saturate 16
    blobs[3][:, -2:] = blobs[4][:, -3:] = 0  # padding, which runs past the words
    words, keys = inputs(rng, count, 71_133)
    words[0, 1001:71_001] = 2**32 - 1

    kept = np.pad(words.astype(np.int64) >> 32 - bits << 32 - bits, [(0, 0), (0, 3)])
    expected = np.zeros((count, 320), np.int64)
    for (rows, plus, minus, first, columns), blob in zip(tiles, blobs, strict=True):
        sums = kept[:, first : first + columns] @ blob.T
        expected[:, plus : plus + rows] += sums
        if minus >= 0:
            expected[:, minus : minus + rows] -= sums
    bank = Bank(tiles, [*map(stored, blobs)], 320)
    assert np.array_equal(bank(words, keys, bits), expected % 2**32)


@pytest.mark.parametrize(("count", "bits"), SHAPES)
def test_the_fold_is_as_near_to_exact_integers_as_the_noise_model_assumes(count, bits):
    rng = np.random.default_rng(1)
    fold = rng.normal(0, 2**24 * (2046 / 12) ** 0.5, (512, N)).astype(np.int32)
    words, keys = inputs(rng, count, 4)
    sums = Bank([Tiles(512, 64, -1, -1, 4 * N)], [stored_fold(fold)], 576)(words, keys, bits)

    exact = (keys >> 16 << 16).view(np.int64) @ fold.T.astype(np.int64)  # wraps, as turns do
    errors = ((sums[:, 64:].astype(np.int64) << 32) - exact) * 2.0**-64
    window = max(bits, 24)
    assumed = ((48 - window) // 8 * N * 256**2 / 12 * 4.0**-window / 12) ** 0.5
    assert np.sqrt(np.mean(errors**2)) < 1.1 * assumed
    assert not sums[:, :64].any()


def test_parts_and_threads_add_up_to_the_whole(monkeypatch):
    rng = np.random.default_rng(2)
    tiles = [Tiles(256, 64 * (n % 3), 64 * (n % 2), 130 * n, 132) for n in range(9)]
    tiles.insert(4, Tiles(384, 0, -1, -1, 4 * N))
    entries = [rng.integers(-128, 128, own.rows * own.columns, np.int8) for own in tiles]
    arguments = *inputs(rng, 3, 1170), 24
    parts = [Bank(tiles[own], entries[own], 384) for own in map(slice, (0, 4, 5, 5), (4, 5, 5, 10))]
    expected = sum(part(*arguments) for part in parts)
    monkeypatch.setattr("nearveil.lattice.bank.CORES", 3)
    monkeypatch.setattr("nearveil.lattice.bank._SHARE_BYTES", 1)
    assert np.array_equal(Bank(tiles, entries, 384)(*arguments), expected)


@pytest.mark.parametrize(
    "tiles",
    [
        Tiles(64, 0, -1, 0, 12),
        Tiles(32, 0, -1, 0, 16),
        Tiles(64, 65, -1, 0, 8),
        Tiles(64, 0, 65, 0, 8),
        Tiles(64, -1, -1, 0, 8),
        Tiles(64, 0, -1, -1, 8),
    ],
)
def test_tiles_that_would_leave_their_memory_are_refused(tiles):
    with pytest.raises(ValueError, match="do not fit"):
        Bank([tiles], [np.zeros(512, np.int8)], 128)


def test_words_or_keys_that_are_too_short_are_refused():
    bank = Bank([Tiles(64, 0, -1, 3, 8)], [np.zeros(512, np.int8)], 64)
    words, keys = inputs(np.random.default_rng(3), 2, 8)
    for arguments in (words[:, :7], keys), (words, keys[:1]), (words, keys[:, 1:]):
        with pytest.raises(ValueError, match="do not cover"):
            bank(*arguments, 24)


@pytest.mark.parametrize(
    ("cpu", "features", "name"),
    [
        ("skylake-avx512", SKYLAKE, "AVX-512"),
        ("x86-64-v3", "+avx2,+avxvnni", "AVX-VNNI"),
        ("x86-64-v3", "+avx2", "AVX2"),
        ("generic", "", "portable"),
    ],
)
def test_other_targets_equal_numpy(cpu, features, name, tmp_path):
    host = llvm.get_host_cpu_features()
    if not all(host.get(feature[1:]) for feature in features.split(",") if feature):
        pytest.skip(f"this processor cannot run {name}")
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    run = subprocess.run([sys.executable, __file__], env=os.environ | settings, capture_output=True)
    assert run.stdout.decode().strip() == name, run.stderr.decode()


@pytest.mark.parametrize(
    ("triple", "features", "instruction"),
    [
        ("x86_64-linux-gnu", SKYLAKE + ",+avx512vnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "+avx2,+avxvnni", "vpdpbusd"),
        ("x86_64-linux-gnu", SKYLAKE, "vpmaddubsw"),
        ("x86_64-linux-gnu", "+avx2", "vpmaddubsw"),
        ("aarch64-linux-gnu", "+neon,+dotprod", "sdot"),
    ],
)
def test_each_target_compiles_to_its_vector_instruction(triple, features, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM has no back end for {triple}")
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 7), "chunk")
    builder = ir.IRBuilder(function.append_basic_block())
    kernel.emit_chunk(builder, best_target("generic", features), list(function.args))
    builder.ret_void()
    assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))


if __name__ == "__main__":
    for shape in SHAPES:
        test_the_scan_equals_exact_integers(*shape)
        test_the_fold_is_as_near_to_exact_integers_as_the_noise_model_assumes(*shape)
    print(kernel.TARGET.name)
