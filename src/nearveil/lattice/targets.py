"""One operation for each kind of processor: add four byte products into every 32-bit lane."""

from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir
from numba.core import cgutils

Dot = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]
"""Emits sums + dot(unsigned digits, signed entries), given those three vectors."""


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str]
    lanes: int
    """32-bit lanes in a vector register."""
    vectors: int
    """Vectors of rows summed at once; with the digits, as many as the registers hold."""
    digit_bits: int
    """Seven where the instruction saturates or reads the digits as signed."""
    dot: Dot


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _instruction(name: str) -> Dot:
    return lambda builder, sums, *operands: _call(builder, name, sums.type, sums, *operands)


def _pairs(multiply: str, widen: str) -> Dot:
    def dot(builder: ir.IRBuilder, sums: ir.Value, digits: ir.Value, entries: ir.Value) -> ir.Value:
        shorts = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
        pairs = _call(builder, multiply, shorts, digits, entries)
        ones = ir.Constant(shorts, [1] * shorts.count)
        return builder.add(sums, _call(builder, widen, sums.type, pairs, ones))

    return dot


def _portable(
    builder: ir.IRBuilder, sums: ir.Value, digits: ir.Value, entries: ir.Value
) -> ir.Value:
    lanes = sums.type.count
    shorts = ir.VectorType(ir.IntType(16), 4 * lanes)
    products = builder.mul(builder.zext(digits, shorts), builder.sext(entries, shorts))
    for place in range(4):
        every_fourth = ir.Constant(sums.type, list(range(place, 4 * lanes, 4)))
        picked = builder.shuffle_vector(products, products, every_fourth)
        sums = builder.add(sums, builder.sext(picked, sums.type))
    return sums


_VNNI_512 = _instruction("llvm.x86.avx512.vpdpbusd.512")
_VNNI_256 = _instruction("llvm.x86.avx512.vpdpbusd.256")
_AVX512 = _pairs("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
_AVX2 = _pairs("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
_SDOT = _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8")

TARGETS = (
    Target("AVX-512 VNNI", frozenset({"+avx512vnni"}), 16, 4, 8, _VNNI_512),
    Target("AVX-VNNI", frozenset({"+avxvnni"}), 8, 4, 8, _VNNI_256),
    Target("AVX-512", frozenset({"+avx512bw"}), 16, 4, 7, _AVX512),
    Target("AVX2", frozenset({"+avx2"}), 8, 2, 7, _AVX2),
    Target("Arm dot product", frozenset({"+dotprod"}), 4, 4, 7, _SDOT),
    Target("portable", frozenset(), 4, 2, 8, _portable),
)
"""Fastest first."""


def best_target(cpu: str, features: str) -> Target:
    """Choose for LLVM's name of a processor and its feature list, such as "+avx2,-avx512f"."""
    present = set(features.split(","))
    if cpu.startswith("apple-m"):  # all have it, and LLVM may list no features on macOS
        present.add("+dotprod")
    return next(target for target in TARGETS if target.features <= present)
