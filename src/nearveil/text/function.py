"""An encoder made from a user's function, which is recognised by the vectors that it gives."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nearveil import limits
from nearveil.core.fingerprints import PROBES, same_encoder, sketch_of
from nearveil.core.rows import as_rows, dense, unit_rows
from nearveil.errors import InputError
from nearveil.text.encoder import Batch, Embed, Embeddings, Encoder

# Indexes and profiles hold sketches of these very texts, so they can never be edited. They are
# varied, so that models that differ in case, language, length or vocabulary differ on some.
_PROBES = (
    "Waterproof hiking boots for men and women, in brown leather",
    "tent",
    "KX-TG6700B 5.8 GHz Cordless Phone (2-Pack), $129.99",
    "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG",
    "How do I reset my password, and why was the payment for my order declined?",
    "The patient's blood pressure fell after a second dose, so the doctor ended the treatment.",
    "The court held that the contract was void, and the bank's shares lost 4% by Friday.",
    "def mean(values): return sum(values) / len(values)  # fails on an empty list",
    "Crème brûlée für zwei, con azúcar y limón",
    "Удобная обувь для прогулок, أحذية مريحة, आरामदायक जूते",
    "防水登山靴 とても軽いテント 가벼운 배낭 🥾",
    "red blue green black white small large new old cheap best good bad hot cold wool cotton steel",
    "shoes shirt dress jacket hat bag watch camera laptop lamp chair table bed book toy car bike",
    "coffee tea bread apple pizza wine cat dog garden kitchen music guitar film game travel sport",
    "It rained all week, so we stayed at home and did not go to the mountains as we had planned. "
    "On the first day the children read about the history of science. On the second, their mother "
    "showed them how to cook rice and fish, while a neighbour who works for the city explained why "
    "the price of energy has gone up. Then there was a football match on television, which our "
    "team won in the last minute. By the weekend everyone wanted to be outside again, whatever the "
    "weather, so we bought tickets for an early train to the coast and walked along the beach "
    "until it was dark. Nobody had thought to bring a map, a torch or anything to eat, and the "
    "only hotel was closed for the winter, but they still say that it was the best of holidays.",
)


class FunctionEncoder(Encoder):
    """Wraps a function from a list of texts to a row of numbers for each.

    The function is run on 15 probe texts, and its fingerprint is a sketch of their vectors.

    Args:
        function: It must give a text the same vector every time, whatever else is in the list.
        name: What reports and errors call the model. It is the function's own name by default.
        probes: Up to 15 texts of your own, in place of as many of ours, for a model that knows
            only a special vocabulary. The index and its clients must use the same ones.
    """

    _batch_characters = 1 << 14  # The function may take a whole batch into one pass or request.

    def __init__(
        self, function: Embed, *, name: str | None = None, probes: Sequence[str] = ()
    ) -> None:
        self._function, self.name = function, name or _name_of(function)
        if isinstance(probes, str) or len(probes) > PROBES:
            raise InputError(f"probes is a list of up to {PROBES} texts")
        texts = [*probes, *_PROBES[len(probes) :]]
        try:
            vectors = self._unit_vectors(texts)
        except Exception as error:
            error.add_note(f"The encoder {self.name} was being tried on {PROBES} probe texts.")
            raise
        self.dimensions, self._sketch = vectors.shape[1], sketch_of(texts, vectors)
        if np.allclose(vectors, vectors[0], atol=1e-3):
            raise InputError(
                f"the encoder {self.name} gives all the probe texts one vector, so it could not be "
                "told from another model; give it some texts that it knows, as in "
                "encoder=FunctionEncoder(function, probes=[...])"
            )
        # A list of another size and order exposes a model that is random, or fitted to each list.
        again = np.vstack([self._embed(texts[:1]).vectors, self._embed(texts[:0:-1]).vectors[::-1]])
        if not same_encoder(self._sketch, sketch_of(texts, again)):
            raise self._unsteady()

    @property
    def fingerprint(self) -> str:
        return self._sketch

    def _embed(self, texts: list[str]) -> Batch:
        vectors = self._unit_vectors(texts)
        if vectors.shape[1] != self.dimensions:
            raise self._unsteady()
        return Batch(vectors)

    def _unit_vectors(self, texts: list[str]) -> Embeddings:
        what = f"the result of the encoder {self.name}"
        rows = as_rows(self._function([*texts]), what)
        if rows.shape[0] != len(texts) or rows.shape[1] > limits.DENSE_DIMENSIONS:
            raise InputError(
                f"{what} is shaped {rows.shape} for {len(texts):,} texts; return a row for each "
                f"text, of at most {limits.DENSE_DIMENSIONS:,} numbers"
            )
        return unit_rows(dense(rows).astype(np.float64)).astype(np.float32)

    def _unsteady(self) -> InputError:
        return InputError(
            f"the encoder {self.name} gives one text different vectors from call to call; "
            "fit the model once, outside the function, and turn off anything random such as dropout"
        )


def _name_of(function: Embed) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        raise InputError(
            "a lambda has no name, and an index records its encoder's name for its users; "
            "define the encoder with def, or give encoder=FunctionEncoder(function, name=...)"
        )
    return name
