import os
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from nearveil.lattice import kernel, loop
from nearveil.lattice.bank import Bank
from nearveil.lattice.ring import N
from nearveil.lattice.targets import add_neighbours, best_target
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
    fold[:4, ::2] = [[2**31 - 0x808081], [-(2**31)], [-0x8080], [0x7F7F]]  # extreme bytes
    sums = Bank([Tiles(512, 576, 64, -1, 4 * N)], [stored_fold(fold)], 1088)(words, keys, bits)

    exact = (keys >> 16 << 16).view(np.int64) @ fold.T.astype(np.int64)  # wraps, as turns do
    errors = ((sums[:, 576:].astype(np.int64) << 32) - exact) * 2.0**-64
    window = max(bits, 24)
    assumed = ((48 - window) // 8 * N * 256**2 / 12 * 4.0**-window / 12) ** 0.5
    assert np.sqrt(np.mean(errors**2)) < 1.1 * assumed
    assert np.array_equal(sums[:, 64:576], -sums[:, 576:])
    assert not sums[:, :64].any()


def test_parts_and_threads_add_up_to_the_whole(monkeypatch):
    rng = np.random.default_rng(2)
    tiles = [Tiles(256, 64 * (n % 3), 64 * (n % 2), 130 * n, 132) for n in range(9)]
    tiles.insert(4, Tiles(1536, 0, -1, -1, 4 * N))
    entries = [rng.integers(-128, 128, own.rows * own.columns, np.int8) for own in tiles]
    arguments = *inputs(rng, 3, 1170), 24
    parts = [
        Bank(tiles[own], entries[own], 1536) for own in map(slice, (0, 4, 5, 5), (4, 5, 5, 10))
    ]
    expected = sum(part(*arguments) for part in parts)
    monkeypatch.setattr("nearveil.lattice.bank.CORES", 3)
    monkeypatch.setattr("nearveil.lattice.bank._SHARE_BYTES", 1)
    assert np.array_equal(Bank(tiles, entries, 1536)(*arguments), expected)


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
    assert checked_target(tmp_path, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == name


def test_arms_methods_equal_numpy_with_a_stand_in_for_its_instruction(tmp_path):
    assert checked_target(tmp_path, "arm") == "Arm dot product"


def checked_target(cache, *arguments, **settings):
    """Run the exact tests in a process of their own, and return the name of its target."""
    environment = os.environ | settings | {"NUMBA_CACHE_DIR": cache}
    command = [sys.executable, __file__, *arguments]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert not run.returncode, run.stderr
    return run.stdout.strip()


def sdot(builder, sums, digits, limbs):
    """Each lane gains four products of signed bytes."""
    wide = ir.VectorType(ir.IntType(32), 16)
    products = builder.mul(builder.sext(digits, wide), builder.sext(limbs, wide))
    return builder.add(sums, add_neighbours(builder, add_neighbours(builder, products)))


@pytest.mark.parametrize(
    ("triple", "features", "instruction"),
    [
        ("x86_64-linux-gnu", SKYLAKE + ",+avx512vnni", r"vpdp(busd|wssd)\s.*zmm"),
        ("x86_64-linux-gnu", "+avx2,+avxvnni", r"vpdp(busd|wssd)\s.*ymm"),
        ("x86_64-linux-gnu", SKYLAKE, r"vpmaddwd\s.*zmm"),
        ("x86_64-linux-gnu", "+avx2", r"vpmaddwd\s.*ymm"),
        ("x86_64-linux-gnu", "", r"pmaddwd\s"),
        ("aarch64-linux-gnu", "+neon,+dotprod", r"sdot\s"),
        ("aarch64-linux-gnu", "+neon", r"addp\s"),
    ],
)
def test_every_loop_of_each_target_is_its_vector_instruction(triple, features, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features, opt=3)
    except RuntimeError:
        pytest.skip(f"this LLVM has no back end for {triple}")
    target = best_target("generic", features)
    for method, group in product(target.methods, (1, kernel.GROUP)):
        assembly = optimised_assembly(machine, target, method, group)
        # There are enough at once to hide their latency, and the loop is not unrolled.
        assert 8 <= len(re.findall(instruction, assembly)) < 2 * target.sums, (method, group)
        assert not re.search(r"pmul(udq|ld)|\smul\s+v", assembly)


def optimised_assembly(machine, target, method, group):
    module = ir.Module()
    module.triple = machine.triple
    operands = [ir.IntType(64)] * len(loop.Operands._fields)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), operands), "chunk")
    builder = ir.IRBuilder(function.append_basic_block())
    loop.emit(builder, target, method, group, loop.Operands(*function.args))
    builder.ret_void()
    parsed = llvm.parse_assembly(str(module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_assembly(parsed)


if __name__ == "__main__":
    if "arm" in sys.argv:
        arm = best_target("generic", "+dotprod")
        roles = "scan", "wide_scan", "fold"
        kernel.TARGET = replace(arm, **{r: replace(getattr(arm, r), dot=sdot) for r in roles})
    for shape in SHAPES:
        test_the_scan_equals_exact_integers(*shape)
        test_the_fold_is_as_near_to_exact_integers_as_the_noise_model_assumes(*shape)
    print(kernel.TARGET.name)
