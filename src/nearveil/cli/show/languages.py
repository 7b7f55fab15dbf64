"""The note that commands print for pages in a language that the encoder cannot check."""

from nearveil.cli.show.verdicts import counted

_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def unjudged_note(pages: int) -> str:
    return (
        f"Note: left out {counted(pages, 'page')} in a language that this encoder cannot check for "
        "sensitive subjects. To use such pages, give a multilingual model here and to "
        f"`nearveil build`, as in --encoder {_MODEL}."
    )
