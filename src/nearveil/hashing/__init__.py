"""Locality-sensitive hashes, random projections and Hilbert keys, with scikit-learn's interface.

    signatures = MinHash(128, random_state=7).fit_transform(profiles)

Only NumPy is imported, so that a client can hash in a browser. None of this is encryption: a
hash tells much about its input, and `random_state` is a public seed.
"""

from nearveil.hashing.curve import HilbertCurve
from nearveil.hashing.hilbert import hilbert_keys, key_integers, sortable_keys
from nearveil.hashing.hyperplanes import HyperplaneHash, hyperplane_collision_probability
from nearveil.hashing.minhash import MinHash
from nearveil.hashing.projection import JohnsonLindenstrauss, johnson_lindenstrauss_size
from nearveil.hashing.pstable import PStableHash, pstable_collision_probability

__all__ = [
    "HilbertCurve",
    "HyperplaneHash",
    "JohnsonLindenstrauss",
    "MinHash",
    "PStableHash",
    "hilbert_keys",
    "hyperplane_collision_probability",
    "johnson_lindenstrauss_size",
    "key_integers",
    "pstable_collision_probability",
    "sortable_keys",
]
