"""The methods of Gore's "On the Application of Locality Sensitive Hashing to Behavioral Web
Analytics" (2014), with scikit-learn's interface.

    matcher = ModeClosestHash(random_state=0).fit(profiles, users)
    matcher.predict(later_profiles)
"""

from nearveil.identity.paper.matcher import Matcher, NearestNeighbour
from nearveil.identity.paper.random_data import noise, random_profiles, sparsity, true_noise
from nearveil.identity.paper.voting import Bins, ModeClosestHash

__all__ = [
    "Bins",
    "Matcher",
    "ModeClosestHash",
    "NearestNeighbour",
    "noise",
    "random_profiles",
    "sparsity",
    "true_noise",
]
