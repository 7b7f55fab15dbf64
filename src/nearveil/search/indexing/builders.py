"""Finds each route's builder, and checks the user's options against it."""

from importlib import import_module
from numbers import Real
from typing import Any, cast, get_args

from nearveil import limits
from nearveil.core.checks import check_choice, whole_number
from nearveil.errors import InputError
from nearveil.search.fitting.goal import Builder, Goal
from nearveil.search.manifest import AnyRoute
from nearveil.search.wire.space import Metric

_ROUTES = {route.__struct_config__.tag: route for route in get_args(AnyRoute)}
_CHOICES = {
    "metric": get_args(Metric),
    "projection": ("pca", "jl", "minhash"),
    "arrangement": ("rotated", "shifted"),
}
_LARGEST = {"lists": limits.LISTS, "dimensions": limits.CURVE_DIMENSIONS, "bits": 32}


def builder_of(route: str) -> Builder:
    check_choice("route", route, tuple(_ROUTES))
    folder = _ROUTES[route].__module__.rpartition(".")[0]
    return cast(Builder, import_module(f"{folder}.layout"))


def checked_goal(metric: Metric, route: str, recall: float, settings: dict[str, Any]) -> Goal:
    builder = builder_of(route)
    given = {name: value for name, value in settings.items() if value is not None}
    if unused := sorted(given.keys() - builder.SETTINGS):
        raise InputError(f"the {route} route has no setting {unused[0]}; leave it out")
    for name, value in {"metric": metric, **given}.items():
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        else:
            given[name] = whole_number(name, value, high=_LARGEST[name])
    if not (isinstance(recall, Real) and 0 < recall <= 1):
        raise InputError(f"recall is {recall!r}; give a number above 0 and up to 1, such as 0.9")
    builder.check(goal := Goal(metric, route, float(recall), **given))
    return goal
