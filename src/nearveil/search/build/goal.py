"""What a build is asked for, and what a route's builder hands back."""

from dataclasses import dataclass
from numbers import Real
from typing import get_args

from nearveil import limits
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.arrays import Integers
from nearveil.search.build.calibration import Verdict
from nearveil.search.manifest import Route
from nearveil.search.space import Metric

_SETTINGS = {
    "clusters": (),
    "hilbert": ("lists", "projection", "dimensions", "arrangement"),
    "lsh": ("lists", "bits"),
}
_CHOICES = {
    "metric": get_args(Metric),
    "route": tuple(_SETTINGS),
    "projection": ("pca", "jl", "minhash"),
    "arrangement": ("rotated", "shifted"),
}
_LARGEST = {"lists": limits.LISTS, "dimensions": limits.CURVE_DIMENSIONS, "bits": 32}


@dataclass(frozen=True)
class Goal:
    metric: Metric = "cosine"
    route: str = "clusters"
    recall: float = 0.9
    lists: int | None = None
    projection: str | None = None
    dimensions: int | None = None
    arrangement: str | None = None
    bits: int | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        for name, value in given.items():
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InputError(f"{name} is {value!r}; choose {', '.join(_CHOICES[name])}")
            if name in _LARGEST and not (isinstance(value, int) and 1 <= value <= _LARGEST[name]):
                raise InputError(f"{name} is {value!r}; choose from 1 to {_LARGEST[name]}")
        if not (isinstance(self.recall, Real) and 0 < self.recall <= 1):
            raise InputError(f"recall is {self.recall!r}; choose a share up to 1, like 0.9")
        if unused := sorted(given.keys() - {"metric", "route", "recall", *_SETTINGS[self.route]}):
            raise InputError(f"the {self.route} route has no setting {unused[0]}; leave it out")
        if self.metric == "dot" and self.route != "clusters":
            raise InputError(
                f"the {self.route} route finds near items, and the largest dot products need not "
                "be near; use the clusters route, or cosine"
            )
        if self.projection == "minhash" and self.metric != "jaccard":
            raise InputError("the minhash projection compares sets; use the jaccard metric with it")
        if self.arrangement and self.metric == "jaccard" and self.projection in (None, "minhash"):
            raise InputError("minhash gives each list its own hashes; leave the arrangement out")


@dataclass(frozen=True)
class Routed:
    route: Route
    matrices: dict[str, Matrix]
    slots: Integers
    """The item in each slot."""
    layout: str
    verdict: Verdict
    model: bytes = b""
    """What only the broker may know."""
