"""Reading an index file's prices, without its matrices or its vectors."""

import math
from pathlib import Path

import numpy as np

from nearveil.counting.ledger.prices import PriceList
from nearveil.errors import InputError
from nearveil.search import storage
from nearveil.search.indexing.listing import Listing
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.wire import messages
from nearveil.search.wire.traits import Traits


def read_prices(path: Path) -> PriceList:
    sections = storage.read(path, check_all=False)
    if sections.format < storage.FORMAT:
        raise InputError(f"{path} is an index of an older format; run `nearveil update {path}`")
    with storage.fitting_together(path):
        manifest = sections["manifest"].read().tobytes()
        ends = _campaign_ends(messages.decode(manifest, Manifest).traits)
        return PriceList(version_of(manifest), Listing(storage.source_in(sections)).deals(), ends)


def _campaign_ends(traits: Traits) -> dict[str, float]:
    campaigns, ends = traits.terms.get("campaign"), traits.terms.get("end")
    if not (campaigns and ends):
        return {}
    seconds = np.array([float(cell[0]) if cell else math.inf for cell in ends.values])
    latest = np.full(len(campaigns.values), -math.inf)
    np.maximum.at(latest, campaigns.codes, seconds[ends.codes])
    pairs = zip(campaigns.values, latest.tolist(), strict=True)
    return {cell[0]: end for cell, end in pairs if cell and math.isfinite(end)}
