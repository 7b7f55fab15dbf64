import numpy as np
import pytest
from scipy import stats

from nearveil.core.work import Work
from nearveil.errors import MessageError
from nearveil.lattice import hint, noise, sampling
from nearveil.lattice.matrix import Matrix, answer
from nearveil.lattice.panels import Kept, Panel, largest_row_norm
from nearveil.lattice.product import KEY_BYTES, Product, masks_size
from nearveil.lattice.query import Cipher
from nearveil.lattice.ring import N
from nearveil.search.broker import PrivateMemory

rng = np.random.default_rng(0)


def entries(*shape):
    return rng.integers(-128, 128, shape, np.int8)


def private_product(matrix, vectors):
    cipher = Cipher(matrix.product)
    query = cipher.encrypt(vectors)
    reply = answer(matrix.product, PrivateMemory().hold(matrix), query.request, len(vectors))
    assert len(query.request) == matrix.product.request_size(len(vectors))
    assert len(reply) == matrix.product.reply_size(len(vectors))
    return cipher.decrypt(query, reply)


def errors_of(matrix, panels, count):
    vectors = rng.integers(2**32, size=(count, matrix.product.columns), dtype=np.uint32)
    exact = np.zeros((count, matrix.product.rows), np.int64)
    for own, first, plus, minus in panels:
        sums = vectors[:, first : first + own.shape[1]].astype(np.int64) @ own.T.astype(np.int64)
        exact[:, plus : plus + len(own)] += sums
        if minus >= 0:
            exact[:, minus : minus + len(own)] -= sums
    return (private_product(matrix, vectors) - exact % 2**32 / 2**32 + 0.5) % 1 - 0.5


def is_right(matrix, panels, count=2):
    product = matrix.product
    bound = noise.deviation(largest_row_norm(panels), product.query_bits, product.vectors_per_key)
    return abs(errors_of(matrix, panels, count)).max() < 8 * bound


@pytest.mark.parametrize(("sharing", "bits"), [(1, 24), (2, 22), (4, 32), (8, 22), (16, 24)])
def test_panels_may_share_rows_and_straddle_blocks_and_masks(sharing, bits):
    panels = [
        Panel(entries(50, 7), 0, 0, 2176),
        Panel(entries(130, 2100), 7, 1984, 64),
        Panel(entries(2113, 130), 2107, 64, 0),  # taller than a piece, and overlapping itself
        Panel(np.full((64, 3), -128, np.int8), 2500, 2176, 0),
    ]
    matrix = Matrix.prepare(panels, 2304, bits, sharing, Work())
    assert matrix.product.columns == 2503
    assert is_right(matrix, panels, 2 * sharing + 1)
    assert np.array_equal(matrix.entries(2)[:2113], panels[2].entries)


def test_the_hint_is_the_matrix_times_the_masks(monkeypatch):
    monkeypatch.setattr(hint, "_CHUNKS_AT_ONCE", 3)
    seed, span, plain = bytes(32), N // 8, np.zeros((N, 1000))
    feeds = [
        hint.Feed(entries(128, 600), 0, 5, 1),
        hint.Feed(entries(64, 130), 64, 605, -1),
        hint.Feed(entries(64, 1), 1984, 999, 1),
    ]
    for feed in feeds:
        rows, columns = feed.entries.shape
        plain[feed.first_row :, feed.first_column :][:rows, :columns] = feed.entries
        plain[feed.first_row :, feed.first_column :][:rows, :columns] *= feed.sign
    masks, lags = sampling.query_masks(seed, range(4)) / 2**32, np.arange(span)[:, None] - range(N)
    pads = np.vstack([mask[lags] * np.where(lags < 0, -1, 1) for mask in masks])[:1000]
    assert abs((hint.hint_of(feeds, seed, 8) - plain @ pads + 0.5) % 1 - 0.5).max() < 1e-10


def test_a_revision_folds_only_the_blocks_fed_by_what_changed_or_moved():
    def revise(panels, rows):
        folded = []
        work = Work(lambda step, done, count: folded.append(done))
        revised = matrix.revised(panels, rows, work)
        plain = [Panel(old[p.number].entries, *p[1:]) if isinstance(p, Kept) else p for p in panels]
        assert is_right(revised, plain)
        return len(folded)

    old = [Panel(entries(2112, 9), 0, 0), Panel(entries(64, 12), 9, 2112, 2048)]
    matrix = Matrix.prepare(old, 2176, 24, 4, Work())
    first, second = Kept(0, 0, 0), Kept(1, 9, 2112, 2048)
    assert revise([second, first], 2176) == 0
    assert revise([first, Panel(entries(64, 12), 9, 2112)], 2176) == 1
    assert revise([first], 2112) == 1
    assert revise([first, Kept(1, 10, 2112, 2048)], 2176) == 1
    assert revise([first, Kept(1, 9, 2048, 2112)], 2176) == 1
    assert revise([first, second, Panel(entries(1, 1), 30, 2176, 0)], 2240) == 2


@pytest.mark.parametrize(
    ("place", "cause"),
    [((3, 0), "overlap"), ((4, 128), "outside"), ((4, 0, 128), "outside"), ((4, 1), "aligned")],
)
def test_a_misplaced_panel_is_refused(place, cause):
    with pytest.raises(ValueError, match=cause):
        Matrix.prepare(
            [Panel(entries(1, 4), 0, 0), Panel(entries(1, 4), *place)], 128, 24, 1, Work()
        )


def test_only_whole_requests_within_the_limit_are_answered():
    def multiply(words, keys, bits):
        return np.zeros((len(words), 64), np.uint32)

    product = Product(bytes(32), 64, 3, 22, 4, bytes(masks_size(64, 22, 4)))
    for count, keys in (1, 1), (3, 1), (4, 1), (5, 2), (9, 3):
        request = bytes(11 * count + keys * KEY_BYTES)
        assert len(answer(product, multiply, request, 9)) == 96 * count
    for size in 0, KEY_BYTES, 55 + KEY_BYTES, 11 + 2 * KEY_BYTES, 110 + 3 * KEY_BYTES:
        with pytest.raises(MessageError, match="1 to 9 encrypted vectors"):
            answer(product, multiply, bytes(size), 9)


@pytest.mark.parametrize(
    ("height", "usual", "sharing"), [(9, 1, 1), (9, 3, 4), (9, 10, 16), (9, 65, 16), (6145, 10, 8)]
)
def test_a_usual_fetch_takes_as_few_keys_as_small_masks_allow(height, usual, sharing):
    columns = entries(5, height)
    matrix = Matrix.of_bytes(columns, usual, Work())
    assert matrix.product.vectors_per_key == sharing
    assert np.array_equal(matrix.columns()[:, :height], columns)


@pytest.mark.parametrize(("bits", "sharing"), [(22, 1), (24, 16), (32, 1), (32, 16)])
def test_noise_follows_the_formula_on_the_worst_matrices(bits, sharing):
    columns = 20_000
    kinds = [
        np.zeros((64, columns), np.int8),
        np.full((64, columns), -128, np.int8),  # would add up any bias in the rounding
        rng.choice(np.int8([-128, 127]), (64, columns)),
    ]
    panels = [Panel(np.vstack(kinds), 0, 0)]
    errors = errors_of(Matrix.prepare(panels, 192, bits, sharing, Work()), panels, 400)
    for rows, measured in zip(kinds, np.split(errors, 3, axis=1), strict=True):
        predicted = noise.deviation(largest_row_norm([Panel(rows, 0, 0)]), bits, sharing)
        assert 0.7 * predicted < np.sqrt(np.mean(measured**2)) < 1.2 * predicted
        assert abs(measured).max() < 7.5 * predicted


def test_bytes_are_exact_up_to_the_bound_and_not_far_past_it():
    def wrong_bytes(columns):
        plain = rng.choice(np.int8([-128, 127]), (64, columns))
        wanted = rng.integers(columns, size=50)
        vectors = np.zeros((50, columns), np.uint32)
        vectors[np.arange(50), wanted] = 1 << 24
        matrix = Matrix.prepare([Panel(plain, 0, 0)], 64, 24, 16, Work())
        got = np.rint(private_product(matrix, vectors) * 256)
        return np.count_nonzero((got - plain.T[wanted]) % 256)

    assert noise.bytes_are_exact(128 * 7000**0.5, 24, 16, 64)
    assert wrong_bytes(7000) == 0
    assert not noise.bytes_are_exact(128 * 16_000**0.5, 24, 16, 64)
    assert wrong_bytes(200_000) > 0


def test_the_bound_is_for_every_byte_of_128_columns():
    for norm in range(9000, 13_000, 100):
        chance = 128 * N * 2 * stats.norm.sf(1 / 512 / noise.deviation(norm, 24, 16))
        assert noise.bytes_are_exact(norm, 24, 16, N) == (chance < 2**-40)
