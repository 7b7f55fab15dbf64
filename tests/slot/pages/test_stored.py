"""What earlier runs of the slot left in a reader's browser must still open whole.

frozen/storage-1.json holds the key's file and the IndexedDB records of one reader, with bytes in
hex. They read four pages, removed one interest, blocked Acme, saw two ads while the relay refused
reports, and then read a fifth page that Python has not yet sorted.
"""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nearveil.ads.reporting import REPORTS_PATH

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.xdist_group("browser")

STORED = json.loads((Path(__file__).parents[1] / "frozen/storage-1.json").read_text())

# These put the frozen data in place. The test's servers have other ports than the recorded ones.
RESTORE = """async ({ transact }, [{ keyFile, vault, unsent }, relay]) => {
  const [folder, bytes] = [await navigator.storage.getDirectory(), Uint8Array.fromHex];
  const file = await folder.getFileHandle(vault.key.name, { create: true });
  await new Blob([bytes(keyFile)]).stream().pipeTo(await file.createWritable());
  const put = (value, key) => transact("profile", "readwrite", (store) => store.put(value, key));
  await put({ ...vault, iv: bytes(vault.iv), sealed: bytes(vault.sealed) }, vault.number);
  for (const { id: [kind, , name], body, ...rest } of unsent) {
    const [id, day] = [[kind, relay, name], Math.floor(Date.now() / 864e5)];
    await put({ ...rest, id, day, body: bytes(body) }, id);
  }
}"""
MOVE_BROKER = """({ changeState }, url) => changeState((state) => {
  const [[name, stock]] = Object.entries(state.stocks);
  state.stocks[JSON.stringify([url, null, null, null])] = stock;
  state.sources[url] = { ...state.sources[JSON.parse(name)[0]], time: Date.now() };
})"""


def test_the_frozen_vault_stock_and_unsent_reports_open_whole(web, reader):
    parts = STORED["keyFile"], STORED["vault"]["iv"], STORED["vault"]["sealed"]
    key, iv, sealed = map(bytes.fromhex, parts)
    state = json.loads(AESGCM(key).decrypt(iv, sealed, None))
    relay = f"{web.url}/relay"
    reader.in_module("storage.js", RESTORE, [STORED, relay])
    assert reader.in_module("state.js", "({ readState }) => readState()") == state

    web.other.app = web.sample
    reader.in_module("state.js", MOVE_BROKER, web.other_url)
    with web.other.hanging():
        body = f"{web.slot(web.other_url, k=3)}<footer><nearveil-profile>"
        titles = reader.show(body, refilled=False)
        assert titles == ["Bread flour", "Camping tent", "Camping stove"]  # the unseen one first
        expect(reader.tab.locator(".price")).to_have_text(["25.00 EUR"] * 3)
    reader.wait_for_refill()
    assert sorted(reader.listed("interests").all_text_contents()) == [
        "A tent for winter camping",
        "Baking sourdough bread",
        "Which camera lens to buy",
    ]
    expect(reader.listed("removals")).to_have_text(["learning, guitar, chords"])
    expect(reader.listed("blocked")).to_have_text(["Acme"])

    [notice] = [source["notice"] for source in state["sources"].values() if "notice" in source]
    web.site.requests.clear()
    web.relay.status = 202  # it accepts them unopened, since they are sealed to another key
    reader.in_module("reports.js", "({ resend }, given) => resend(...given)", [relay, notice])
    [post] = [request for request in web.site.requests if request.target.endswith(REPORTS_PATH)]
    assert len(STORED["unsent"]) == 2
    assert post.body.hex() == "".join(report["body"] for report in STORED["unsent"])
