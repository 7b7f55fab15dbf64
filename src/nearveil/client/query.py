"""Turns a user's query into a plan for a search, and a search's outcome into hits.

Any work that takes longer for some queries than for others, such as encoding a text, is done when
the `SearchInput` is created. That is before the first request, so the broker cannot time it.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearveil import limits
from nearveil.core.fingerprints import check_prompts, same_encoder
from nearveil.core.tag_lists import split_tags
from nearveil.errors import (
    EncoderMismatchError,
    InputError,
    UnmatchedFilterWarning,
    WrongSpaceError,
)
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.searcher.session import Hit, Outcome
from nearveil.search.wire.conditions import Rule
from nearveil.search.wire.space import Floats, Space, fold_tags, in_order
from nearveil.search.words.postings import NO_WORDS
from nearveil.text import Encoder


@dataclass(frozen=True)
class Rules:
    """The options that all the queries of one call share."""

    k: int
    conditions: Sequence[Rule]
    distinct: str | bool
    words: bool = True
    min_score: float | None = None
    _plans: dict[int, tuple[Manifest, Plan]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        least = self.min_score
        if least is not None and not (isinstance(least, Real) and not math.isnan(least)):
            raise InputError(
                f"the least score is {least!r:.40}; give --min-score or min_score= a number"
            )

    def plan(self, manifest: Manifest) -> Plan:
        """Return a plan with the filter applied and no vector. It is made once a manifest."""
        if id(manifest) not in self._plans:
            plan = Plan([], [0] * self.k, distinct=self.distinct)
            self._plans[id(manifest)] = manifest, plan.filtered(manifest.traits, self.conditions)
        return self._plans[id(manifest)][1]


class SearchInput:
    """One query, converted in advance to every form that an index might need."""

    def __init__(self, given: Any, rules: Rules, get_encoder: Callable[[], Encoder]) -> None:
        given = list(given) if isinstance(given, Iterator) else given
        self._rules, self._tags = rules, _as_tags(given)
        self._names = [*given] if isinstance(given, Mapping) else None
        self._encoder: Encoder | InputError | None = None
        self._values: Any = None
        self._words = NO_WORDS
        if isinstance(given, str):
            try:
                self._encoder = get_encoder()
            except InputError as error:  # an index of tags needs no encoder
                self._encoder = error
            else:  # A failure here depends on the query, so it must come before any request.
                self._values = self._encoder.query_vectors(given)
                if rules.words:
                    from nearveil.search.words.tokens import query_words  # needs the extra for text

                    self._words = query_words(given)
        elif isinstance(given, Mapping):
            self._values = _as_vector([*given.values()])
        elif self._tags is None or not _names_tags(given):
            self._values = _as_vector(given)

    def plan(self, manifest: Manifest) -> Plan:
        space = manifest.space
        plan = replace(self._rules.plan(manifest), vectors=[self._vector(space)], words=self._words)
        if self._encoder and not space.tags and not plan.vectors[0].any():
            error = InputError("the query is empty or has no words; give some to search for")
            plan = replace(plan, error=plan.error or error)
        if space.tags and len(self._tags or ()) > limits.NONZEROS:
            error = InputError(f"a set has over {limits.NONZEROS:,} tags, which is the limit")
            plan = replace(plan, error=plan.error or error)
        return plan

    def _vector(self, space: Space) -> Floats:
        if self._names is not None:
            return np.array(
                in_order(space.names, dict(zip(self._names, self._values, strict=True)))
            )
        if space.tags or (self._values is None and not self._encoder):
            if self._tags is None:
                raise WrongSpaceError(
                    "this index was built from tags; give a list of texts or whole numbers"
                )
            return space.vector_of(self._tags[: limits.NONZEROS])
        if isinstance(self._encoder, InputError):
            raise self._encoder
        if self._encoder:
            check_text_space(space, encoder := self._encoder.suited_to(space.encoder))
            return np.asarray(self._values[encoder], np.float64)
        values = self._values.toarray() if hasattr(self._values, "toarray") else self._values
        return np.asarray(values, np.float64).ravel()


def check_text_space(space: Space, encoder: Encoder) -> None:
    """Raise an error unless this encoder built the index."""
    if not space.encoder:
        raise WrongSpaceError(
            "this index was built from vectors, so it cannot be searched by text; "
            f"give a vector of {space.dimensions:,} dimensions"
        )
    if not same_encoder(space.encoder, encoder.fingerprint):
        check_prompts(encoder.fingerprint, space.encoder)
        raise EncoderMismatchError(
            f"the index was built with the encoder of fingerprint {space.encoder[:12]}, and "
            f"this client has {encoder.name} ({encoder.fingerprint[:12]}); ask the "
            "broker's operator which model it uses, and name it with --encoder or encoder="
        )


def hits_of(outcomes: Sequence[Outcome], rules: Rules) -> Iterator[list[Hit]]:
    """Yield each search's hits, best first. An error in a single query is raised at the end.

    Stopping at a damaged record would shorten the caller's work, and so show the broker which query
    had fetched it. Also, one bad query should not cost the others their hits.
    """
    errors, least = [], -math.inf if rules.min_score is None else rules.min_score
    for number, outcome in enumerate(outcomes):
        error = outcome.error
        if error and (outcome.manifest is None or isinstance(error, WrongSpaceError)):
            raise error
        if isinstance(error, InputError) and len(outcomes) > 1:
            error = InputError(f"query {number}, counting from 0: {error}")
        if error:
            errors.append(error)
        if not number:
            warn_of_unmatched(outcome, rules.conditions)
        hits = [hit for _, hit in outcome.found if hit.score >= least]
        yield sorted(hits, key=lambda hit: -hit.score)
    if errors:
        raise errors[0]


def each_of(queries: Iterable[Any]) -> Iterable[Any]:
    if isinstance(queries, str | Mapping):
        raise InputError("search_each takes many queries; put this one in a list, or call search")
    return queries


def warn_of_unmatched(outcome: Outcome, conditions: Sequence[Rule]) -> None:
    """Warn of each filter value that no item has. Call it only after the last request."""
    for remark in outcome.manifest.traits.unmatched(conditions) if outcome.manifest else ():
        warnings.warn(remark, UnmatchedFilterWarning, stacklevel=4)


def _names_tags(tags: Any) -> bool:
    """Return whether these can only be tags. A list of whole numbers could be a vector too."""
    if isinstance(tags, Integral | Set):
        return True
    return not len(tags) or any(isinstance(tag, str) for tag in tags)


def _as_tags(query: Any) -> list[str] | None:
    """Return the query as a list of tags, or None if it cannot be read as one."""
    if hasattr(query, "toarray") or getattr(query, "dtype", None) in (np.float32, np.float64):
        return None
    tags = split_tags(query.strip()) if isinstance(query, str) else query
    tags = list(tags) if isinstance(tags, Iterable) else [tags]
    is_tags = all(isinstance(tag, str | Integral) for tag in tags)
    return sorted(fold_tags(map(str, tags))) if is_tags else None


def _as_vector(query: Any) -> Any:
    """Return the query as one vector. A sparse one stays sparse, to keep large batches small."""
    try:
        vector = query if hasattr(query, "toarray") else np.array(query)
    except ValueError:
        raise InputError("the query's rows differ in length; give one vector") from None
    if vector.dtype.kind not in "biuf":
        raise InputError("the query is neither a text nor a vector of real numbers, nor tags")
    if vector.ndim != 1 and vector.shape[:-1] != (1,):
        raise InputError(f"the query has shape {vector.shape}; search for one vector at a time")
    return vector
