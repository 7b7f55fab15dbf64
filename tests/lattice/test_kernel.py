import os
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from nearveil.lattice import kernel
from nearveil.lattice.bank import Bank
from nearveil.lattice.blocks import tiled
from nearveil.lattice.targets import best_target

SKYLAKE = "+avx2,+avx512f,+avx512bw,+avx512vl"


@pytest.mark.parametrize(("count", "bits"), [(1, 24), (1, 32), (7, 24), (5, 32)])
def test_the_kernel_equals_numpy(count, bits):
    rng = np.random.default_rng(0)
    upper = rng.integers(-128, 128, (128, 1004), np.int8)
    lower = np.full((64, 70_000), -128, np.int8)  # overflows 32 bits, and would saturate 16
    words = rng.integers(2**32, size=(count, 71_004), dtype=np.uint32)
    words[0, 1004:] = 2**32 - 1
    spans = np.array([(0, 1004), (1004, 70_000)] * 2)
    bank = Bank([spans], [tiled([upper[:64], lower, upper[64:], lower // 2], spans)])

    kept = words.astype(np.int64) >> 32 - bits << 32 - bits
    expected = kept @ np.hstack([upper, np.vstack([lower, lower // 2])]).T % 2**32
    assert np.array_equal(bank(words, bits), expected)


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
    test_the_kernel_equals_numpy(7, 24)
    test_the_kernel_equals_numpy(5, 32)
    print(kernel.TARGET.name)
