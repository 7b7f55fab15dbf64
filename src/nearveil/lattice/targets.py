"""The multiply-adds that each kind of processor offers, and the best way to use them on a tile.

A *limb* is the piece of a stored entry that one multiplication takes, of 8 or 16 bits. It meets a
32-bit word that has been split into *digits* of the same width.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from llvmlite import ir
from numba.core import cgutils

Dot = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]
"""Emits sums + digits * limbs, where each 32-bit lane adds up the products that lie in it."""


@dataclass(frozen=True)
class Method:
    """One way to multiply a tile by words."""

    dot: Dot
    limbs: Literal["bytes", "widened bytes", "byte pairs"]
    """Each stored byte as it is, each extended to 16 bits, or two neighbours read as one number."""
    digits: int
    """How many of a word's top digits are multiplied."""
    signed: bool = True
    """Whether the instruction reads the digits as signed."""

    @property
    def digit_bits(self) -> int:
        return 8 if self.limbs == "bytes" else 16

    @property
    def column_bytes(self) -> int:
        """The bytes that one stored column takes in each of a vector's planes of digits."""
        return 2 if self.limbs == "widened bytes" else 1


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str]
    lanes: int
    """The 32-bit lanes of a vector register."""
    sums: int
    """How many registers can hold sums, leaving enough for the operands."""
    scan: Method
    """The method for words of up to 24 bits."""
    wide_scan: Method
    """The method for words of 32 bits, and for their fold, which must be more precise."""
    fold: Method
    """The method for the fold of 24-bit words. Byte pairs need the fewest multiplications.
    """

    @property
    def methods(self) -> tuple[Method, ...]:
        """The target's distinct methods, each of which is compiled once."""
        return tuple(dict.fromkeys([self.scan, self.wide_scan, self.fold]))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _fused(name: str) -> Dot:
    return lambda builder, sums, *operands: _call(builder, name, sums.type, sums, *operands)


def _then_added(name: str) -> Dot:
    return lambda builder, sums, *operands: builder.add(
        sums, _call(builder, name, sums.type, *operands)
    )


def _portable(builder: ir.IRBuilder, sums: ir.Value, digits: ir.Value, limbs: ir.Value) -> ir.Value:
    """Emit plain vector arithmetic, which becomes pmaddwd on any x86 and smull on Arm."""
    wide, floats = ir.VectorType(ir.IntType(32), 8), ir.VectorType(ir.FloatType(), 4)
    products = builder.mul(builder.sext(digits, wide), builder.sext(limbs, wide))
    pairs = builder.bitcast(add_neighbours(builder, products), floats)
    # The fence costs nothing. Without it LLVM reorders the additions, and then misses pmaddwd.
    fenced = _call(builder, "llvm.arithmetic.fence.v4f32", floats, pairs)
    return builder.add(sums, builder.bitcast(fenced, sums.type))


def add_neighbours(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Emit the sums of lanes 0 and 1, of 2 and 3, and so on."""
    lanes = vector.type.count
    picks = ir.VectorType(ir.IntType(32), lanes // 2)
    even, odd = (ir.Constant(picks, list(range(first, lanes, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(vector, vector, pick) for pick in (even, odd)))


def _vnni(width: int) -> tuple[Method, Method, Method]:
    scan = Method(_fused(f"llvm.x86.avx512.vpdpbusd.{width}"), "bytes", 3, signed=False)
    fold = Method(_fused(f"llvm.x86.avx512.vpdpwssd.{width}"), "byte pairs", 2)
    return scan, replace(scan, digits=4), fold


def _sixteen_bits(dot: Dot) -> tuple[Method, Method, Method]:
    scan = Method(dot, "widened bytes", 2)
    return scan, scan, Method(dot, "byte pairs", 2)


_AVX512 = _sixteen_bits(_then_added("llvm.x86.avx512.pmaddw.d.512"))
_AVX2 = _sixteen_bits(_then_added("llvm.x86.avx2.pmadd.wd"))
_SDOT = Method(_fused("llvm.aarch64.neon.sdot.v4i32.v16i8"), "bytes", 3)

TARGETS = (
    Target("AVX-512 VNNI", frozenset({"+avx512vnni"}), 16, 24, *_vnni(512)),
    Target("AVX-VNNI", frozenset({"+avxvnni"}), 8, 12, *_vnni(256)),
    Target("AVX-512", frozenset({"+avx512bw"}), 16, 24, *_AVX512),
    Target("AVX2", frozenset({"+avx2"}), 8, 8, *_AVX2),
    Target(
        "Arm dot product", frozenset({"+dotprod"}), 4, 16, _SDOT, replace(_SDOT, digits=4), _SDOT
    ),
    Target("portable", frozenset(), 4, 8, *_sixteen_bits(_portable)),
)
"""The supported processors, fastest first."""


def best_target(cpu: str, features: str) -> Target:
    """Choose a target from LLVM's name of a CPU and its features, such as "+avx2,-avx512f"."""
    present = set(features.split(","))
    if cpu.startswith("apple-m"):  # all have it, and LLVM may list no features on macOS
        present.add("+dotprod")
    return next(target for target in TARGETS if target.features <= present)
