import numpy as np
import pytest

from nearveil.lattice import packing, ring, sampling
from nearveil.lattice.product import Product, masks_size
from nearveil.lattice.query import Cipher
from nearveil.lattice.ring import N

rng = np.random.default_rng(0)


def schoolbook(left, right):
    """The product modulo X^N + 1, in Python's unbounded integers."""
    product = np.zeros(2 * N, object)
    for power, coefficient in enumerate(right.tolist()):
        product[power : power + N] += left.astype(object) * coefficient
    return product[:N] - product[N:]


@pytest.mark.parametrize(
    ("mask", "secret"),
    [
        (rng.integers(-(2**31), 2**31, N), rng.integers(-1, 2, N)),
        (np.full(N, -(2**31)), np.ones(N, np.int64)),
    ],
    ids=["random", "largest"],
)
def test_products_equal_schoolbook_multiplication(mask, secret):
    product = ring.exact(ring.spectrum(mask) * ring.spectrum(secret))
    assert product.tolist() == schoolbook(mask, secret).tolist()


def test_substitution_wraps_with_a_sign():
    polynomial = np.zeros(N, np.int64)
    polynomial[[1, 500, 900]] = 7, 8, 9
    turned = ring.substitute(polynomial, 5)
    assert {int(i): turned[i] for i in np.flatnonzero(turned)} == {5: 7, 452: -8, 404: 9}


@pytest.mark.parametrize(("sharing", "power"), [(1, 5), (2, 5), (4, 25), (16, 5**8)])
def test_a_request_is_ring_lwe_samples_with_no_coefficient_used_twice(sharing, power):
    seed, span = bytes(range(32)), N // sharing
    cipher = Cipher(Product(seed, 64, 2 * span, 32, sharing, bytes(masks_size(64, 32, sharing))))
    message = rng.integers(2**32, size=(sharing, 2 * span), dtype=np.uint32)
    query = cipher.encrypt(message)
    secret = ring.exact(query.secrets)[0]

    # Less their messages, the vectors are two whole samples between them: each coefficient once.
    bodies = packing.unpack(query.request[: 8 * N], 32, np.uint32).reshape(sharing, -1) - message
    for mask, part in zip(sampling.query_masks(seed, [0, 1]), np.hsplit(bodies, 2), strict=True):
        sample = part.ravel().astype(object)
        error = ((sample - schoolbook(mask, secret) + 2**31) % 2**32 - 2**31).astype(float)
        assert error.std() == pytest.approx(3.24, rel=0.1)

    key = packing.unpack(query.request[8 * N :], 48, np.uint64).astype(object) >> 12
    pad = schoolbook(sampling.key_mask(seed), secret) + 2**28 * ring.substitute(secret, power)
    error = ((key - pad + 2**51) % 2**52 - 2**51).astype(float)
    assert error.std() == pytest.approx(np.hypot(3.24, 16 / 12**0.5), rel=0.08)


def test_parameters_are_inside_the_128_bit_tables():
    # For n = 2048, a ternary secret and deviation 3.2, the stricter table allows 53 bits.
    assert (N, ring.MODULUS_BITS <= 53, sampling.ERROR_DEVIATION >= 3.2) == (2048, True, True)


def test_rounding_for_the_wire_has_no_bias():
    words = np.arange(1 << 12, dtype=np.uint32)
    errors = packing.unpack(packing.pack(words, 24), 24, np.uint32).astype(int) - words
    assert (errors.sum(), abs(errors).max()) == (0, 128)


@pytest.mark.parametrize("bits", [12, 16, 20, 22, 24, 32])
def test_packing_keeps_the_nearest_top_bits_and_no_more_bytes(bits):
    words = rng.integers(2**32, size=64, dtype=np.uint32)
    packed, unit = packing.pack(words, bits), 2 ** (32 - bits)
    assert len(packed) == 8 * bits
    assert packing.unpack(packed, bits, np.uint32).tolist() == [
        round(word / unit) * unit % 2**32 for word in words.tolist()
    ]


def test_planes_lie_as_the_protocol_says():
    values = [0b11_0110_1100_0101_1010_0001 + 5 * n for n in range(4)]
    planes = [
        sum((value & 3) << 2 * n for n, value in enumerate(values)),
        *((values[n] >> 2 & 15) | (values[n + 2] >> 2 & 15) << 4 for n in range(2)),
        *(value >> shift & 255 for shift in (6, 14) for value in values),
    ]
    assert packing.pack(np.array(values, np.uint32) << 10, 22) == bytes(planes)
