"""The values that a gallery's file holds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import VISIT, Bags
from nearveil.identity.gallery.familiarity import Familiarity, OwnLines
from nearveil.identity.gallery.thresholds import Thresholds
from nearveil.identity.models import Grid, SparseRows, TemplateModel
from nearveil.identity.templates.contrast import Contrast, checked_rows

GalleryMethod = Literal["templates", "mch", "bins", "nearest"]


class Settings(msgspec.Struct, frozen=True):
    """A gallery's settings, which its first enrolment fixes."""

    method: GalleryMethod
    salt: bytes
    timezone: str
    genres: str
    """The fingerprint of the genre set, for the paper's methods."""
    genre_count: int
    matcher: dict[str, int | float]

    def grid(self) -> Grid:
        from nearveil.identity import paper  # slow to import, and of no use to templates

        matchers: dict[str, Any] = {
            "mch": partial(paper.ModeClosestHash, random_state=0),
            "bins": partial(paper.Bins, random_state=0),
            "nearest": paper.NearestNeighbour,
        }
        return Grid(self.genre_count, partial(matchers[self.method], **self.matcher))

    def fit(self, histories: Bags, names: Sequence[str]) -> tuple[TemplateModel, SparseRows]:
        """Return a model with these users as its background, and their templates."""
        if self.method == "templates":
            return Contrast.fit(histories, names)
        return self.grid(), self.grid().train(histories, names)


class Background(msgspec.Struct, frozen=True):
    """The model of other people. It stays fixed, so enrolling one user affects no other."""

    users: list[str]
    visits: int
    days: int
    """The days of history that all its users had when the background was fitted."""
    thresholds: Thresholds
    contrast: Contrast | None
    last: int = 0
    """The median of those histories' last seconds. It is 0 in a gallery of format 1."""


class Agenda(msgspec.Struct):
    """The monitor's pending work, listed so that it need not read every account."""

    unfinished: dict[str, int] = {}
    """The accounts whose latest sitting may still go on, each with its last second."""
    undelivered: list[str] = []
    """The accounts with an incident that `watch` has not yet reported."""
    false_alarms: float | None = None
    """The rate that `watch` was last given. `enroll` judges at the same one."""


class History(msgspec.Struct, frozen=True):
    data: bytes
    enrolled: bool
    """It is false for someone who only serves as background."""

    @property
    def visits(self) -> NDArray[np.void]:
        return np.frombuffer(self.data, VISIT)


class Template(msgspec.Struct, frozen=True):
    features: bytes
    """The feature numbers as int32, in ascending order."""
    weights: bytes
    """The features' weights as float32."""
    visits: int
    days: int
    first: int
    last: int
    ready: bool
    lines: OwnLines | None
    """The user's own thresholds, in a gallery with no background."""


def model_of(
    settings: Settings, background: Background | None, others: Mapping[str, NDArray[np.void]]
) -> TemplateModel:
    if settings.method != "templates":
        return settings.grid()
    return (
        background.contrast
        if background and background.contrast
        else Familiarity(settings.salt, others)
    )


def rows_of(templates: Sequence[Template]) -> SparseRows:
    features = np.frombuffer(b"".join(template.features for template in templates), "<i4")
    weights = np.frombuffer(b"".join(template.weights for template in templates), "<f4")
    starts = np.cumsum(
        [0, *(len(template.features) // 4 for template in templates)], dtype=np.int32
    )
    return checked_rows(weights, features, starts)
