import numpy as np
import pytest
from scipy.linalg import block_diag

from nearveil.core.work import Work
from nearveil.lattice import noise
from nearveil.lattice.matrix import Matrix, answer, largest_row_norm
from nearveil.lattice.query import Cipher
from nearveil.search.broker import PrivateMemory

rng = np.random.default_rng(0)


def private_product(matrix, vectors):
    cipher = Cipher(matrix.product)
    query = cipher.encrypt(vectors)
    multiply = PrivateMemory().hold(matrix.blocks)
    return cipher.decrypt(query, answer(matrix.product, multiply, query.request, len(vectors)))


def errors_of(matrix, plain, count):
    vectors = rng.integers(2**32, size=(count, plain.shape[1]), dtype=np.uint32)
    exact = vectors.astype(np.int64) @ plain.T.astype(np.int64) % 2**32 / 2**32
    return (private_product(matrix, vectors) - exact + 0.5) % 1 - 0.5


def test_bands_may_straddle_blocks_and_polynomials():
    shapes = [(64, 8), (1984, 2100), (192, 36), (2112, 4)]
    blocks = [rng.integers(-128, 128, shape, np.int8) for shape in shapes]
    errors = errors_of(Matrix.prepare(blocks, 24, Work()), block_diag(*blocks), 3)
    assert abs(errors).max() < 8 * noise.deviation(largest_row_norm(blocks), 24)


def test_a_revision_prepares_only_the_blocks_that_changed_or_moved():
    def band(*shape):
        return rng.integers(-128, 128, shape, np.int8)

    def revise(matrix, old, bands):
        revised = matrix.revised(bands, Work())
        plain = [old[b] if isinstance(b, int) else b for b in bands]
        errors = errors_of(revised, block_diag(*plain), 2)
        assert abs(errors).max() < 8 * noise.deviation(largest_row_norm(plain), 24)
        before = {block.entries.digest for block in matrix.blocks}
        return [block.entries.digest in before for block in revised.blocks]

    old = [band(2112, 8), band(64, 12), band(64, 4)]
    matrix = Matrix.prepare(old, 24, Work())
    assert revise(matrix, old, [0, band(64, 12), 2, band(128, 2100)]) == [True, False]
    assert revise(matrix, old, [0, 2]) == [True, False]
    assert revise(matrix, old, [1, 0]) == [False, False]


@pytest.mark.parametrize("query_bits", [22, 24, 32])
def test_noise_follows_the_formula_on_the_worst_matrices(query_bits):
    columns = 20_000
    kinds = [
        np.zeros((64, columns), np.int8),
        np.full((64, columns), -128, np.int8),  # would add up any bias in the rounding
        rng.choice(np.int8([-128, 127]), (64, columns)),
    ]
    plain = np.vstack(kinds)
    errors = errors_of(Matrix.prepare([plain], query_bits, Work()), plain, 400)
    for rows, measured in zip(kinds, np.split(errors, 3, axis=1), strict=True):
        predicted = noise.deviation(largest_row_norm([rows]), query_bits)
        assert 0.7 * predicted < np.sqrt(np.mean(measured**2)) < 1.2 * predicted
        assert abs(measured).max() < 7.5 * predicted


def test_bytes_are_exact_up_to_the_bound_and_not_far_past_it():
    def wrong_bytes(columns):
        plain = rng.choice(np.int8([-128, 127]), (64, columns))
        wanted = rng.integers(columns, size=50)
        vectors = np.zeros((50, columns), np.uint32)
        vectors[np.arange(50), wanted] = 1 << 24
        got = np.rint(private_product(Matrix.prepare([plain], 24, Work()), vectors) * 256)
        return np.count_nonzero((got - plain.T[wanted]) % 256)

    assert noise.bytes_are_exact(128 * 8000**0.5, 24, 64)
    assert wrong_bytes(8000) == 0
    assert not noise.bytes_are_exact(128 * 16_000**0.5, 24, 64)
    assert wrong_bytes(200_000) > 0
