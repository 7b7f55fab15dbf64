import hashlib

import numpy as np
from scipy import stats

from nearveil.lattice import sampling

UNLIKELY = 1e-9  # the generator cannot be seeded, so each check fails by chance this rarely


def test_secrets_are_uniform_ternary():
    # Enough draws to show the bias of a byte taken modulo 3.
    counts = np.bincount(sampling.secrets(4000).ravel() + 1)
    assert len(counts) == 3
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_errors_are_centred_binomial():
    errors = sampling.errors(1_000_000).astype(int)
    counts = np.bincount(errors.clip(-11, 11) + 11)
    expected = np.diff([0, *stats.binom(42, 0.5).cdf(np.arange(10, 32)), 1]) * len(errors)
    assert stats.chisquare(counts, expected).pvalue > UNLIKELY


def test_neighbouring_errors_share_no_bits():
    errors = sampling.errors(1_000_000).astype(float)
    assert stats.pearsonr(errors[1:], errors[:-1]).pvalue > UNLIKELY


def test_masks_are_shake_of_the_seed_under_a_label_each():
    seed = bytes(range(32))
    labels = b"nearveil/1/query mask 0\0", b"nearveil/1/query mask 12\0"
    queries = b"".join(hashlib.shake_128(label + seed).digest(8192) for label in labels)
    assert sampling.query_masks(seed, [0, 12]).tobytes() == queries
    keys = hashlib.shake_128(b"nearveil/1/key mask\0" + seed).digest(8)
    assert sampling.key_mask(seed)[0] == int.from_bytes(keys, "little", signed=True) >> 12
