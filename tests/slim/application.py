"""An application that `scripts/check-client` runs with nothing but `nearveil-client` installed.

It is given "base", "text" or "relay", an index file, and the URLs of three brokers and a relay.
"""

import asyncio
import importlib
import pkgutil
import pydoc
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import nearveil
from nearveil import AsyncClient, Client
from nearveil.advertising import AdClient, Page
from nearveil.errors import MissingPackageError
from nearveil.text import load_encoder

FULL, TEXT = "the full package, nearveil", "nearveil-client[text]"
install, index_file, numbers, tags, shop, relay = sys.argv[1:]


@contextmanager
def refused(remedy):
    try:
        yield
    except MissingPackageError as error:
        assert remedy in str(error), error
    else:
        raise AssertionError("that should have needed another package")


def finds(url, query, wanted):
    assert Client(url).search(query)[0].id == wanted
    assert asyncio.run(AsyncClient(url).search(query))[0].id == wanted


assert nearveil.__file__.startswith(sys.prefix)
assert "class AsyncClient" in pydoc.plain(pydoc.render_doc(nearveil))
finds(numbers, [0, 1], "tall")
finds(numbers, {"height": 0, "width": 1}, "wide")
finds(tags, ["tent", "stove"], "camping")
finds(tags, "flour, yeast", "baking")

if install != "base":
    finds(shop, "hiking shoes", "boots")
    encoder, title = load_encoder(), "How to bake sourdough bread"
    with nearveil.open_profile(f"{index_file}.nvp") as profile:
        [vector] = encoder.encode([title])
        profile.read(Page(vector, "food", title, time.time(), encoder.fingerprint))
        assert AdClient(shop, profile).ads(1)[0].hit.id == "flour"
    with refused(FULL):
        AdClient(shop).read("history.csv")
else:
    with refused(TEXT):
        Client(shop).search("hiking shoes")
    with refused(TEXT):
        nearveil.open_profile("reader.nvp")

if install == "relay":
    with warnings.catch_warnings(action="error"), AdClient(shop, relay=relay) as client:
        client.clicked(client.ads(1)[0])
else:
    with refused("nearveil-client[relay]"):
        AdClient(shop, relay=relay)

with refused(FULL):
    Client(index_file)
with refused(FULL):
    from nearveil import Index  # noqa: F401
serve = [sys.executable, "-m", "nearveil", "serve", index_file, "--port", "0"]
command = subprocess.run(serve, capture_output=True, text=True, timeout=60)
assert (command.returncode, command.stderr.count("\n"), FULL in command.stderr) == (2, 1, True)

# No module fails with Python's own error, and the application's own imports still do.
for module in pkgutil.walk_packages(nearveil.__path__, "nearveil.", onerror=len):
    try:
        if module.name != "nearveil.__main__":
            importlib.import_module(module.name)
    except nearveil.InputError as error:
        assert "nearveil" in str(error), error
try:
    import polars  # noqa: F401
except ModuleNotFoundError:
    print(f"The {install} install works.")
else:
    raise AssertionError("this environment holds more than the client needs")
