"""Tell which language a text is in, and which languages an encoder knows.

A language identifier alone takes "Bosch Serie 6" for German, and a dictionary alone knows no
brands. So the two are combined. The identifier's odds against English, words outside the English
dictionary and small foreign words such as "und" are evidence that a text is foreign. English words
are evidence against, and so are model numbers, since they come with brand names.
"""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nearveil.advertising.judging.array_cache import Arrays, cached_arrays
from nearveil.advertising.judging.english import dictionary
from nearveil.text import Encoder
from nearveil.text.words import distinct_words, has_digit

ENGLISH = "en"

_FILE = Path(__file__).with_name("languages.toml")
_LETTER = r"[^\W\d_a-zA-Z\u00aa-\u036f\u1e00-\u218f]"
# One Greek letter is a symbol, but one Chinese character is a word.
_OTHER_SCRIPT = re.compile(rf"{_LETTER}{{2}}|(?![\u0370-\u052f]){_LETTER}")
_WORD = re.compile(r"\b[^\W\d_]+\b")
_SMALL_FOREIGN = re.compile(
    "au[fsx]|beim?|das|de[mr]|eine?|ich|im|ist|mein|mit|nach|nicht|oder|ohne|und|vom|wie|zu[mr]"
    "|avec|dans|est|une|que"
)
_SMALL_ENGLISH = {"and", "the", "with"}
_BORROWED_SHARE = 0.25
"""The largest share of an English text's letters that may be in unknown, accented words."""
# Evidence is in the identifier's units, the logarithm of the odds against English.
_ENOUGH_EVIDENCE = 6
_ALL_WORDS_UNKNOWN = 10
_SMALL_FOREIGN_WORD = 8
_ENGLISH_WORD = -2
_MODEL_NUMBER = -12
_LIKELY = 6
"""A language is as likely as the best guess if it is within this of it."""
_LEAST_CLOSENESS = 0.6
"""How close a translation must be to the English, if unrelated phrases are 0 and equal ones 1."""


def languages_of(text: str) -> set[str]:
    """Return the codes of the languages that a text may be in. English never comes with others."""
    words = distinct_words(text)
    letters = [word for word in words if word.isalpha()]
    listed = dictionary().rows
    unknown = [word for word in letters if word not in listed]
    small_foreign = sum(bool(_SMALL_FOREIGN.fullmatch(word)) for word in letters)
    is_latin = text.isascii() or not _OTHER_SCRIPT.search(text)
    unknown_share = len("".join(unknown)) / len("".join(letters)) if unknown else 0
    # "Jalapeño and piña salsa" is English, since all that is unknown in it is one accented word.
    is_borrowing = (
        unknown_share <= _BORROWED_SHARE
        and not _SMALL_ENGLISH.isdisjoint(letters)
        and not any(word in text.casefold() for word in unknown)  # they have lost their accents
    )
    if is_latin and not small_foreign and (not unknown or is_borrowing):
        return {ENGLISH}
    odds = dict(_identifier().rank(" ".join(_WORD.findall(text.lower()))))
    english, best = odds.pop(ENGLISH), max(odds.values())
    if is_latin:
        model_numbers = sum(has_digit(word) and not word.isdigit() for word in words)
        evidence = best - english + _ALL_WORDS_UNKNOWN * unknown_share
        evidence += _SMALL_FOREIGN_WORD * small_foreign
        evidence += _ENGLISH_WORD * sum(len(word) > 3 and word in listed for word in letters)
        if evidence + _MODEL_NUMBER * min(model_numbers, 2) < _ENOUGH_EVIDENCE:
            return {ENGLISH}
    return {language for language in odds if odds[language] >= best - _LIKELY}


def declared_language(label: str) -> str:
    """Return the language code of an HTML `lang` attribute, such as "de" for "de-AT"."""
    code = re.split("[-_]", label.strip().lower())[0]
    return "no" if code in ("nb", "nn") else code


def knows(encoder: Encoder, language: str) -> bool:
    """Test whether the encoder maps phrases in a language close to their English originals."""
    phrases = _phrases()
    if language not in phrases:
        return False
    english, translated = (encoder.encode(phrases[one].split("; ")) for one in (ENGLISH, language))
    cosines = translated @ english.T
    unrelated = cosines[~np.eye(len(cosines), dtype=bool)].mean()
    is_matched = (cosines.argmax(axis=1) == np.arange(len(cosines))).all()
    return bool(
        is_matched and np.diag(cosines).mean() - unrelated > _LEAST_CLOSENESS * (1 - unrelated)
    )


@cache
def _phrases() -> dict[str, str]:
    return tomllib.loads(_FILE.read_text(encoding="utf-8"))


@cache
def _identifier() -> Any:
    """Load py3langid's model. Unpacking it takes longer than tagging a site, so it is cached."""
    from py3langid import __version__
    from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier
    from py3langid.modelio import load_model

    def unpack() -> Arrays:
        return [np.asarray(part) for part in load_model(MODEL_DIR / MODEL_FILE)]

    weights, priors, codes, moves, rows, outputs = cached_arrays(f"langid-{__version__}", 6, unpack)
    # The library indexes the last three by single numbers, at which a memoryview is quickest.
    return LanguageIdentifier(
        weights, priors, codes.tolist(), moves.data, outputs.data, tk_row=rows.data
    )
