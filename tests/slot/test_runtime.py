"""Python and the sealing of reports, each alone in real browsers."""

import json
import lzma
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles

from nearveil.ads.reporting import HPKE_INFO, REPORT_BYTES, Event, Kind
from nearveil.web.server import serving

pytestmark = pytest.mark.xdist_group("browser")

VECTORS = Path(__file__).parents[1] / "counting" / "rfc9180.json"


# Starts Python, and posts the value of an expression or the error.
WORKER = """
import { startPython } from "/CLIENT/python.js";
onmessage = async ({ data: expression }) => {
  try {
    const { device, addRandom, save } = await startPython();
    if (expression.includes("numpy.random")) await addRandom();
    const evaluate = device.__builtins__.get("eval");
    const value = evaluate(`__import__("json").dumps(${expression})`, device.__dict__);
    await save();
    postMessage(JSON.parse(value));
  } catch (error) {
    postMessage(error.message);
  }
};"""
POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'"


@pytest.fixture
def site(slot_folder):
    """Serves an empty page and the slot's files, and notes the names that are asked for."""
    files, client = StaticFiles(directory=slot_folder), next(slot_folder.glob("client-*")).name
    site = SimpleNamespace(asked=[], client=client, policy=POLICY, answers={})

    async def app(scope, receive, send):
        site.asked.append(name := scope["path"].rpartition("/")[2])
        if name == "start.js":
            headers = {"Content-Security-Policy": site.policy}
            answer = Response(WORKER.replace("CLIENT", client), 200, headers, "text/javascript")
        else:
            answer = site.answers.get(name, files) if name else HTMLResponse("<!doctype html>")

        async def uncached(message):
            if "headers" in message:
                message["headers"] = [*message["headers"], (b"cache-control", b"no-store")]
            await send(message)

        await answer(scope, receive, uncached)

    with serving(app) as site.url:
        yield site


@pytest.fixture
def tab(browser, site):
    with browser.new_context() as context:
        tab = context.new_page()
        tab.goto(site.url)
        yield tab


def in_new_python(tab, expression):
    return tab.evaluate(
        """(expression) => new Promise((resolve) => {
          const worker = new Worker("/start.js", { type: "module" });
          worker.onmessage = worker.onerror = ({ data }) => (worker.terminate(), resolve(data));
          worker.postMessage(expression);
        })""",
        expression,
    )


def test_a_later_start_downloads_nothing_and_computes_alike_with_new_randomness(site, tab):
    # These read the tables that lie on either side of the blanked ones.
    sums = """[
        (text := __import__("unicodedata")).normalize("NFKD", "ﬁé㎒한\\U0002fa1d"),
        text.normalize("NFC", "e\\u0301\\U00011347\\U0001133e"), text.category("€"),
        "STRAẞE".casefold(), __import__("zlib").crc32(b"nearveil"), repr(0.1 + 0.2),
        __import__("hashlib").shake_128(b"").hexdigest(8), __import__("math").floor(-2.5),
        (np := __import__("numpy")).fft.rfft(np.arange(8.0) ** 1.5).real.round(9).tolist(),
        __import__("msgspec").json.decode('{"a": 1.5}'), __import__("time").sleep(0.01),
    ]"""
    noise = '__import__("os").urandom(16).hex()'
    drawn = '__import__("numpy.random").random.default_rng(7).integers(1000, size=4).tolist()'
    first = in_new_python(tab, f"[{sums}, {noise}]")
    site.asked.clear()
    second = in_new_python(tab, f"[{sums}, {noise}]")
    assert not [name for name in site.asked if name.endswith(".xz")]
    third = in_new_python(tab, f"[{sums}, {noise}, {drawn}]")
    assert first[0] == second[0] == third[0] == eval(sums), first
    assert len({first[1], second[1], third[1]}) == 3
    assert third[2] == np.random.default_rng(7).integers(1000, size=4).tolist()


def test_a_policy_that_forbids_webassembly_is_named_before_any_download(site, tab):
    site.policy = "default-src 'self'"
    assert "add 'wasm-unsafe-eval' to its script-src" in in_new_python(tab, "1")
    assert not {"python.xz", "pyodide.asm.js"} & set(site.asked)


def test_a_file_that_is_wrongly_served_is_named(site, tab):
    for name, answer, cause in [
        ("python.xz", Response(status_code=404), "was answered with status 404"),
        ("python.xz", HTMLResponse("<!doctype html>Home"), "was answered with a web page"),
        ("python.xz", Response(lzma.compress(bytes(99))[:-20]), "arrived damaged"),
        ("pyodide.js", Response(status_code=404), "is missing"),
        ("xz.js", HTMLResponse("<!doctype html>Home"), "is missing, or was answered with a web"),
    ]:
        site.answers = {name: answer}
        error = in_new_python(tab, "1")
        assert f"/{name} {cause}" in error
        assert "serve every file that `nearveil slot` wrote" in error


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
