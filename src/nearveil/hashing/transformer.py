"""A base class with scikit-learn's transformer interface, which does not import scikit-learn."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearveil.core.rows import InputRows, as_rows
from nearveil.errors import InputError


@dataclass(eq=False)
class Transformer(ABC):
    """A transformer whose dataclass fields are its parameters. `fit` checks them."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and prepare for rows like those of X. `y` is ignored."""
        rows = as_rows(X)
        # A fit that fails must not leave half of the last one in use.
        for learned in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, learned)
        self._fit(rows)
        self.n_features_in_: int = rows.shape[1]
        if names := _column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Return one row of output for each row of an array, a sparse matrix or a data frame."""
        return self._transform(self._fitting_rows(X))

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[Any]:
        return self.fit(X).transform(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}; "
                f"choose from {', '.join(known)}"
            )
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so the import cannot fail.
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(sparse=True),
        )

    @abstractmethod
    def _fit(self, rows: InputRows) -> None: ...

    @abstractmethod
    def _transform(self, rows: InputRows) -> NDArray[Any]: ...

    def _fitting_rows(self, X: Any) -> InputRows:
        kind = type(self).__name__
        if not hasattr(self, "n_features_in_"):
            raise InputError(f"this {kind} is not fitted; call fit first")
        rows = as_rows(X)
        if rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but {kind} is expecting {self.n_features_in_} "
                "features as input; give the columns that it was fitted on"
            )
        fitted_names = getattr(self, "feature_names_in_", ())
        for name, fitted in zip(_column_names(X), fitted_names, strict=False):
            if name != fitted:
                raise InputError(
                    f"X has column {name!r} where {kind} was fitted on {fitted!r}; "
                    "give the same columns in the same order"
                )
        return rows


def _column_names(source: Any) -> list[str]:
    names = list(getattr(source, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []
