"""How release bfacad7 made text-1.nv, tags-1.nv, hilbert-1.nv, lsh-1.nv, costs-1.nv and
answers-1.json.

Each file is that release's own, less the sections of its matrices: they would take a megabyte,
and no later release reads them. index-1.nv and typed-columns-1.nv are whole. campaigns-1.nv is
that release's build of `FEED` in tests/ads/test_campaigns.py, cut down in the same way.
"""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

from nearveil import Broker, Client, Index
from nearveil.search import storage

assert storage.FORMAT == 1
here, rng = Path(__file__).parent / "frozen", np.random.default_rng(0)
titles = "red boots", "blue boots", "garden hose", "steel kettle", "road bike", "bike lamp"
ads = [
    {
        "id": f"ad-{n}",
        "title": title,
        "shelf": "ab"[n % 2],
        "product": title.split()[-1],
        "advertiser": f"Shop {n // 2}",
        "cpc": f"0.{n + 1}0 EUR",
        "expires": f"{7 * n % 28 + 1:02}/02/2099",
    }
    for n, title in enumerate(titles)
]
tags = [["jazz", "piano"], ["jazz", "bass", "live"], ["rock", "live"], ["piano"]]
points = rng.normal(size=(12, 3)).round(2)
thin = sparse.csr_array(rng.random((12, 9)) * (np.eye(1, 9) + rng.random((12, 9)) > 0.6))
cases = {
    "text": (
        Index.build(ads, text_columns=["title"], filters=["shelf"], distinct="product", recall=0.8),
        [{"query": "boots"}, {"query": "bicycle", "where": "shelf=b"}],
    ),
    "costs": (
        Index.build([{"id": 1, "vector": [1, 1], "cost_price": 2, "box": {"kg": 3, "margin": 4}}]),
        [{"query": [1, 1]}],
    ),
    "tags": (Index.build(tags, metric="jaccard"), [{"query": ["jazz", "piano", "live"]}]),
    "hilbert": (
        Index.build(points, metric="l2", route="hilbert", lists=2, queries=points[:5] + 0.1),
        [{"query": [0.5, 0.0, -1.0]}],
    ),
    "lsh": (Index.build(thin, route="lsh", lists=3, bits=4), [{"query": [1] * 9}]),
}
answers = {}
for name, (index, searches) in cases.items():
    index.save(path := here / f"{name}-1.nv")
    kept = {
        n: blob for n, blob in storage.read(path).items() if n.split("/")[0] not in index.matrices
    }
    storage.write(path, kept, private=False)
    client = Client(Broker(index))
    answers[name] = [
        (search, [(h.id, h.score, h.record, h.terms) for h in client.search(k=12, **search)])
        for search in searches
    ]
(here / "answers-1.json").write_text(json.dumps(answers) + "\n")
