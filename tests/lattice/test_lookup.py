"""Every ciphertext is a ring-LWE sample: take away its pad and message, and fresh error is left.

Answers are just as right with no error, a reused secret or no blind, so only these tests notice.
"""

import numpy as np
import pytest
from scipy import stats

from nearveil import Index
from nearveil.lattice import sampling
from nearveil.lattice.lookup import DOWN_BITS, UP_BITS, Lookup
from nearveil.lattice.packing import unpack, unpack_residues
from nearveil.lattice.product import KEY_BITS, Product, masks_size
from nearveil.lattice.query import Cipher
from nearveil.lattice.ring import N, exact
from nearveil.search.routes.hilbert.guide import Guide, Model

SEED, LISTS, Q = bytes(range(32)), 3, 1 << 52
UNLIKELY = 1e-9
rng = np.random.default_rng(0)


def times(first, second):
    """The schoolbook product modulo X^N + 1 and 2^64."""
    product = np.append(np.convolve(first.astype(np.int64), second.astype(np.int64)), 0)
    return product[:N] - product[N:]


def at_power(polynomial, power):
    """From p(X) to p(X^power)."""
    doubled = np.zeros(2 * N, np.int64)
    doubled[np.arange(N) * power % (2 * N)] = polynomial
    return doubled[:N] - doubled[N:]


def centred(values, modulus=Q):
    return (np.asarray(values) + modulus // 2) % modulus - modulus // 2


@pytest.fixture
def magnify(monkeypatch):
    """The wire rounds errors away, so scale them up. Returns what turns them back."""

    def magnify(bits):
        errors = sampling.errors
        monkeypatch.setattr(sampling, "errors", lambda *s: errors(*s).astype(np.int64) << bits)
        return lambda residues, modulus=Q: np.rint(centred(residues, modulus) / 2**bits)

    return magnify


def assert_independent(rows):
    """Each bound here is over six deviations from what a correct cipher gives."""
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.16


def assert_fresh_errors(rows):
    assert np.std(rows, axis=1) == pytest.approx(3.24, rel=0.12)
    assert_independent(rows)


def assert_fresh_secrets(rows):
    for row in rows:
        assert stats.chisquare(np.bincount(row + 1, minlength=3)).pvalue > UNLIKELY
    assert_independent(rows)


def test_a_lookups_request_has_a_fresh_secret_and_an_error_in_every_part(magnify):
    scheme, shrunk, secrets, errors = Lookup(SEED, LISTS), magnify(8), [], []
    masks = sampling.wide_masks(SEED, "lookup masks", 1 + LISTS)
    vectors = rng.integers(Q, size=(LISTS, N))
    for query in scheme.encrypt(vectors), scheme.encrypt(vectors):
        secrets.append(exact(query.secrets)[0])
        sent = unpack_residues(query.request, UP_BITS).reshape(-1, N)
        pads = [times(mask, secrets[-1]) for mask in masks]
        errors += [*shrunk(sent - pads - np.vstack([np.zeros(N, np.int64), vectors]))]
    assert_fresh_errors(errors)
    assert_fresh_secrets(secrets)
    assert_independent(masks / Q)


def test_a_lookups_reply_has_a_fresh_blind_and_error_for_every_list(magnify, monkeypatch):
    scheme, tables = Lookup(SEED, LISTS), rng.integers(1 << 26, size=(LISTS, N))
    request = scheme.encrypt(np.zeros((LISTS, N), np.int64)).request
    zero_mask, *masks = (
        at_power(a, -1) for a in sampling.wide_masks(SEED, "lookup masks", 1 + LISTS)
    )
    shrunk, draw, blinds, errors = magnify(32), sampling.secrets, [], []

    def recorded(count):
        blinds.extend(drawn := draw(count))
        return drawn

    monkeypatch.setattr(sampling, "secrets", recorded)
    for _ in range(2):
        reply = scheme.answer(request, tables, np.zeros(LISTS, np.int64))
        sent = unpack_residues(reply, DOWN_BITS).reshape(LISTS, N + 1)[:, 1:]
        for row, mask, table, blind in zip(sent, masks, tables, blinds[-LISTS:], strict=True):
            errors.append(shrunk(row - times(mask, table) - times(zero_mask, blind)))
    assert_fresh_errors(errors)
    assert_fresh_secrets(blinds)


@pytest.mark.parametrize("query_bits", [22, 24, 32])
def test_each_key_of_a_query_has_its_own_secret_and_errors(query_bits, magnify):
    cipher = Cipher(Product(SEED, 64, 2 * N, query_bits, 1, bytes(masks_size(64, query_bits, 1))))
    masks, shrunk, secrets, errors = sampling.query_masks(SEED, [0, 1]), magnify(14), [], []
    vectors = rng.integers(2**32, size=(2, 2 * N), dtype=np.uint32)
    for query in cipher.encrypt(vectors), cipher.encrypt(vectors):
        cut = vectors.size * query_bits // 8
        bodies = unpack(query.request[:cut], query_bits, np.uint32) - vectors.ravel()
        keys = unpack_residues(query.request[cut:], KEY_BITS).reshape(2, N)
        own = exact(query.secrets).reshape(2, N)
        for body, key, secret in zip(bodies.reshape(2, 2, N), keys, own, strict=True):
            errors += [*shrunk(body - np.array([times(a, secret) for a in masks]), 2**32)]
            pad = times(sampling.key_mask(SEED), secret)
            errors.append(shrunk(key - pad - (at_power(secret, 5) << 28)))
            secrets.append(secret)
    assert_fresh_errors(errors)
    assert_fresh_secrets(secrets)


def test_the_guides_masks_differ_by_list_and_need_its_key(hilbert_index):
    guide, route = hilbert_index.guide, hilbert_index.manifest.route
    row = bytes(4 * route.windows.lists * route.nodes)
    other = Guide(route, Model(bytes(32), row * 2 * route.layers, row))
    masks = [*guide.masks(b"token"), *guide.masks(b"other"), *other.masks(b"token")]
    assert len({*masks}) == len(masks)


def test_the_noise_of_the_last_reply_is_covered(hilbert_index):
    guide, route = hilbert_index.guide, hilbert_index.manifest.route
    scheme, token = Lookup(route.seed, route.windows.lists), b""
    query = scheme.encrypt(np.zeros((route.windows.lists, 2 * route.nodes), np.int64))
    for _ in range(route.layers):
        token = guide.answer(query.request, token)[1]
    last = scheme.encrypt(np.zeros((route.windows.lists, route.nodes), np.int64))
    sums = [scheme.decrypt(last, guide.answer(last.request, token)[0]) for _ in range(40)]
    cells = centred(np.concatenate(sums)) / Q * route.nodes
    assert stats.kstest(cells, "uniform", (-0.25, 0.5)).pvalue > UNLIKELY


def test_each_index_has_its_own_guides_key(vectors):
    first, second = (Index.build(vectors[:50], route="hilbert", lists=1).guide for _ in range(2))
    assert first.masks(b"token") != second.masks(b"token")
