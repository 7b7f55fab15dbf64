"""What a build is asked for, and what a route's builder hands back."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, get_args

from nearveil import limits
from nearveil.core.checks import check_choice, whole_number
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import Verdict
from nearveil.search.manifest import Route
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Metric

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

    @classmethod
    def of(cls, metric: Metric, route: str, recall: float, settings: dict[str, Any]) -> Self:
        """Check what a user gave."""
        check_choice("route", route, _CHOICES["route"])
        given = {name: value for name, value in settings.items() if value is not None}
        if unused := sorted(given.keys() - _SETTINGS[route]):
            raise InputError(f"the {route} route has no setting {unused[0]}; leave it out")
        for name, value in {"metric": metric, **given}.items():
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name])
            else:
                given[name] = whole_number(name, value, high=_LARGEST[name])
        if not (isinstance(recall, Real) and 0 < recall <= 1):
            raise InputError(f"recall is {recall!r}; choose a share up to 1, like 0.9")
        return cls(metric, route, float(recall), **given)

    def __post_init__(self) -> None:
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
