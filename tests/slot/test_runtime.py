"""Python and the sealing of reports, each alone in real browsers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from nearveil.ads.reporting import HPKE_INFO, REPORT_BYTES, Event, Kind
from nearveil.web.server import serving

pytestmark = pytest.mark.xdist_group("runtime")

VECTORS = Path(__file__).parents[1] / "counting" / "rfc9180.json"


@pytest.fixture
def site(slot_folder):
    """Serves an empty page and the slot's files, and notes the names that are asked for."""
    files = StaticFiles(directory=slot_folder)
    site = SimpleNamespace(asked=[], client=next(slot_folder.glob("client-*")).name)

    async def app(scope, receive, send):
        site.asked.append(scope["path"].rpartition("/")[2])
        answer = files if scope["path"].count("/") > 1 else HTMLResponse("<!doctype html>")
        await answer(scope, receive, send)

    with serving(app) as site.url:
        yield site


@pytest.fixture
def tab(browser, site):
    with browser.new_context() as context:
        tab = context.new_page()
        tab.goto(site.url)
        yield tab


def test_python_opens_what_a_browser_seals(site, tab):
    key, event = X25519PrivateKey.generate(), Event.new("ab" * 16, "boots", Kind.CLICK)
    reports = tab.evaluate(
        """async ([client, key, event]) => {
          const { seal } = await import(`/${client}/seal.js`);
          const report = async () => [...(await seal(new Uint8Array(key), new Uint8Array(event)))];
          return [await report(), await report()];
        }""",
        [site.client, list(key.public_key().public_bytes_raw()), list(event.to_bytes())],
    )
    suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
    assert [suite.decrypt(bytes(one), key, info=HPKE_INFO) for one in reports] == [
        event.to_bytes()
    ] * 2
    assert [len(one) for one in reports] == [REPORT_BYTES] * 2
    assert reports[0][:32] != reports[1][:32]
    assert [name for name in site.asked if name.endswith((".js", ".xz"))] == ["seal.js", "hpke.js"]


def test_the_library_seals_as_rfc_9180_does(site, tab):
    vectors = json.loads(VECTORS.read_text())
    names = "skEm", "pkEm", "pkRm", "info", "aad", "pt"
    sealed = tab.evaluate(
        """async ([client, given]) => {
          const [skEm, pkEm, pkRm, info, aad, pt] = given.map((hex) => Uint8Array.fromHex(hex));
          const suite = await (await import(`/${client}/seal.js`)).cipherSuite();
          const privateKey = await suite.DeserializePrivateKey(skEm);
          const publicKey = await suite.DeserializePublicKey(pkEm);
          crypto.subtle.generateKey = async () => ({ privateKey, publicKey });
          const recipient = await suite.DeserializePublicKey(pkRm);
          const sealed = await suite.Seal(recipient, pt, { info, aad });
          return [sealed.encapsulatedSecret.toHex(), sealed.ciphertext.toHex()];
        }""",
        [site.client, [vectors[name] for name in names]],
    )
    assert sealed == [vectors["enc"], vectors["ct"]]
