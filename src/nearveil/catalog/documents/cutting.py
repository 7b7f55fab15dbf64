"""Cut a section into passages, in such a way that an edit changes only those near it.

A splitter fills each passage to the brim, so one added sentence would move every later cut, and
change those passages' ids. So a passage ends wherever a paragraph's own text says that it should,
and the splitter cuts only what is then still too long.
"""

import zlib
from collections.abc import Iterator, Sequence

from semantic_text_splitter import TextSplitter

PASSAGE_CHARACTERS = 800
"""About 130 English words, which the default encoder and most sentence models read whole."""

_WHOLE_PARAGRAPH = 200
_SPLITTER = TextSplitter(PASSAGE_CHARACTERS)


def cut(paragraphs: Sequence[str]) -> Iterator[str]:
    start = 0
    for end, paragraph in enumerate(paragraphs, 1):
        if end == len(paragraphs) or _ends_a_passage(paragraph):
            yield from _SPLITTER.chunks("\n\n".join(paragraphs[start:end]))
            start = end


def _ends_a_passage(paragraph: str) -> bool:
    """Whether to cut after a paragraph: always if it is long, and by its hash if it is short."""
    if paragraph.endswith(":"):
        return False
    chance = zlib.crc32(paragraph.encode()) % PASSAGE_CHARACTERS
    return len(paragraph) >= _WHOLE_PARAGRAPH or chance < len(paragraph)
