"""Changing a gallery: merge visits into histories, fit the background, train templates."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.work import Mapper, Progress
from nearveil.identity.bags import DAY, VISIT, Bags, day_count, merged
from nearveil.identity.gallery.familiarity import OwnLines, own_lines
from nearveil.identity.gallery.schema import Background, History, Settings, Template, model_of
from nearveil.identity.gallery.store import Store
from nearveil.identity.gallery.thresholds import calibrate
from nearveil.identity.models import SparseRows, TemplateModel
from nearveil.identity.templates.contrast import MOST_BACKGROUND_USERS, Contrast

Histories = dict[str, NDArray[np.void]]

_RECENT_VISITS = 50_000  # older ones would weigh almost nothing
_SETTLED_DAYS = 14
_BACKGROUND_DAYS = 28

_USERS_AT_ONCE = 1000
_VISITS_AT_ONCE = 1_000_000


def history(store: Store, name: str) -> NDArray[np.void]:
    return store.require("histories", name, History).visits


def recent(histories: Iterable[NDArray[np.void]]) -> Bags:
    return Bags.of_each([visits[-_RECENT_VISITS:] for visits in histories])


def candidates(store: Store) -> Histories:
    """Return a sample of the people who have enough history to be in the background.

    Calibration holds back later visits, so one day of history is not enough.
    """
    sizes = store.sizes("histories")
    names = [name for name in sizes if sizes[name] > limits.BACKGROUND_VISITS * VISIT.itemsize]
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    able = (
        (name, visits)
        for name in names
        if len(visits := history(store, name)) >= limits.BACKGROUND_VISITS
        and day_count(visits) >= limits.BACKGROUND_DAYS
    )
    return dict(islice(able, MOST_BACKGROUND_USERS))


def is_outgrown(store: Store, background: Background) -> bool:
    """Whether the histories have grown so much that the background's thresholds are off.

    Short histories change their templates fastest, so they are allowed less growth.
    """
    sizes = store.sizes("histories")
    visits = sum(sizes.get(name, 0) for name in background.users) / VISIT.itemsize
    is_young = background.days < _SETTLED_DAYS * len(background.users)
    return visits >= background.visits * (1.5 if is_young else 2.5)


def _is_dated(store: Store, background: Background) -> bool:
    """Whether the background is four weeks behind its users' histories.

    Sites come and go, and a host that the background never saw looks like a personal habit.
    """
    end = _typical_end(history(store, name) for name in background.users)
    return bool(background.last) and end - background.last >= _BACKGROUND_DAYS * DAY


def fit(
    settings: Settings, people: Histories, progress: Progress, mapper: Mapper
) -> tuple[Background, SparseRows]:
    """Return a new background, and its users' templates."""
    histories, names = recent(people.values()), list(people)
    progress("Fitting the background", 0, 2)
    model, rows = settings.fit(histories, names)
    progress("Fitting the background", 1, 2)
    thresholds = calibrate(settings.fit, histories, names, mapper)
    progress("Fitting the background", 2, 2)
    visits, days = (sum(map(measure, people.values())) for measure in (len, day_count))
    contrast = model if isinstance(model, Contrast) else None
    return Background(
        names, visits, days, thresholds, contrast, _typical_end(people.values())
    ), rows


def _typical_end(histories: Iterable[NDArray[np.void]]) -> int:
    return int(np.median([visits["second"][-1] for visits in histories]))


def with_baseline(store: Store, settings: Settings, background: Background) -> Background:
    """Calibrate the monitor for a background of format 1, and leave its other thresholds alone."""
    histories = recent(history(store, name) for name in background.users)
    baseline = calibrate(settings.fit, histories, background.users, map).baseline
    thresholds = replace(background.thresholds, baseline=baseline)
    return replace(background, thresholds=thresholds, last=int(np.median(histories.last_seconds)))


@dataclass(frozen=True)
class Enrolment:
    """The result of a change to a gallery."""

    users: int
    """The number of enrolled users."""
    trained: int
    background: int
    """The number of people in the background. If 0, each user is judged by their own days."""
    notes: tuple[str, ...]
    waiting: int = 0
    """The number of visits that are stored, but have not trained a template yet."""
    incidents: int = 0
    """The number of open incidents. Their accounts learn nothing."""


def add_bystanders(store: Store, names: Sequence[str], bags: Bags) -> bool:
    """Add people who only serve as background. Return whether anything was new."""
    return (
        sum(add_history(store, name, bags[number], False) for number, name in enumerate(names)) > 0
    )


def retrain(
    store: Store,
    settings: Settings,
    changed: Sequence[str],
    refit: bool,
    progress: Progress,
    mapper: Mapper = map,
) -> Enrolment:
    """Train the changed users, or everyone if there is no background or it has to be renewed."""
    background, notes = store.get("shared", "background", Background), []
    if background and changed and not refit and is_outgrown(store, background):
        refit = True
        notes.append("the histories had outgrown the background, so it was fitted again")
    elif background and changed and not refit and _is_dated(store, background):
        refit = True
        notes.append("the background was four weeks old, so it was fitted again")
    people, fitted = {}, set()
    if refit or (changed and background is None):
        changed, people = sorted({*changed, *store.sizes("templates")}), candidates(store)
        background = None
        store.delete("shared", "background")
        if len(people) >= limits.BACKGROUND_USERS:
            background, rows = fit(settings, people, progress, mapper)
            store.put("shared", "background", background)
            fitted = people.keys() & changed
            for number, (name, visits) in enumerate(people.items()):
                if name in fitted:
                    store.put("templates", name, _template(visits, rows, number))
        else:
            notes.append(
                f"a background needs {limits.BACKGROUND_USERS} people with "
                f"{limits.BACKGROUND_VISITS} visits on {limits.BACKGROUND_DAYS} days or more, and "
                f"the gallery has {len(people)}; --background or background= adds some"
            )

    waiting = [name for name in changed if name not in fitted]
    trainer = _Trainer(model_of(settings, background, people), None if background else people)
    if short := _train(store, trainer, waiting, progress, mapper):
        days = "" if background else f" on {limits.OWN_DAYS} days"
        notes.append(
            f"{short:,} of the users who were trained now cannot be judged yet; "
            f"each needs {limits.ENROLMENT_VISITS} visits{days}"
        )
    users, size = len(store.sizes("templates")), len(background.users) if background else 0
    # Counting the candidates reads their histories, so the number of users is checked first.
    if 0 < 2 * size <= min(users, MOST_BACKGROUND_USERS) and 2 * size <= len(candidates(store)):
        notes.append(f"the background has only {size} users; --refit or refit=True adds more")
    return Enrolment(users, len(changed), size, tuple(notes))


def add_history(store: Store, name: str, visits: NDArray[np.void], enrolled: bool) -> bool:
    """Merge visits into a person's history, and return whether it changed.

    Enrolling someone keeps their background visits. A background log never alters an enrolled user.
    """
    old = store.get("histories", name, History)
    if old and old.enrolled and not enrolled:
        return False
    new = History((merged(old.visits, visits) if old else visits).tobytes(), enrolled)
    if new != old:
        store.put("histories", name, new)
    return new != old


def _train(
    store: Store, trainer: "_Trainer", names: Sequence[str], progress: Progress, mapper: Mapper
) -> int:
    """Store these users' templates, and return how many have too little history."""
    done = short = 0
    for templates in mapper(trainer, _batches(store, names)):
        for name, template in templates.items():
            store.put("templates", name, template)
            short += not template.ready
        done += len(templates)
        progress("Training templates", done, len(names))
    return short


def _batches(store: Store, names: Sequence[str]) -> Iterator[Histories]:
    batch, visits = {}, 0
    for name in names:
        batch[name] = history(store, name)
        visits += len(batch[name])
        if len(batch) == _USERS_AT_ONCE or visits >= _VISITS_AT_ONCE:
            yield batch
            batch, visits = {}, 0
    if batch:
        yield batch


@dataclass(frozen=True)
class _Trainer:
    """Trains templates for a batch of histories. It needs no file, so it can run on a cluster."""

    model: TemplateModel
    few: Histories | None
    """The histories of the gallery's people, if they are too few for a background."""

    def __call__(self, histories: Histories) -> dict[str, Template]:
        rows, templates = self.model.train(recent(histories.values()), list(histories)), {}
        for number, (name, visits) in enumerate(histories.items()):
            ready, lines = len(visits) >= limits.ENROLMENT_VISITS, None
            if self.few is not None:
                others = [theirs for other, theirs in self.few.items() if other != name]
                lines = own_lines(self.model, recent([visits]), name, others)
                ready &= lines is not None
            templates[name] = _template(visits, rows, number, ready, lines)
        return templates


def _template(
    visits: NDArray[np.void],
    rows: SparseRows,
    row: int,
    ready: bool = True,
    lines: OwnLines | None = None,
) -> Template:
    entries, seconds = slice(*rows.indptr[row : row + 2]), visits["second"]
    return Template(
        rows.indices[entries].astype("<i4").tobytes(),
        rows.data[entries].astype("<f4").tobytes(),
        visits=len(visits),
        days=day_count(visits),
        first=int(seconds[0]),
        last=int(seconds[-1]),
        ready=ready,
        lines=lines,
    )
