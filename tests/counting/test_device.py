import json
import shlex
import time

import pytest
from click.testing import CliRunner
from starlette.requests import Request
from starlette.responses import Response

from nearveil import (
    AdClient,
    Broker,
    BrokerError,
    DamagedRecordError,
    InputError,
    RelayWarning,
    UnavailableError,
)
from nearveil.ads.reporting import REPORT_BYTES, Kind, ad_key
from nearveil.advertising import reporter
from nearveil.advertising.unsent import Unsent
from nearveil.cli import main
from nearveil.counting.relay.store import split_reports
from nearveil.search.wire.fetch import RecordReader

pytestmark = pytest.mark.filterwarnings("error::nearveil.RelayWarning")


class Tap:
    """Stands before a relay, and keeps what devices send to it."""

    def __init__(self, network):
        self.relay, self.ledger = network.relay(), network.ledger
        self.relay.start()
        self.bodies, self.headers, self.is_down = [], set(), False
        self.url = network.serve(self)

    async def __call__(self, scope, receive, send):
        body = await (request := Request(scope, receive)).body()
        self.headers |= set(request.headers)
        if body and not self.is_down:
            self.bodies.append(body)

        async def again():
            return {"type": "http.request", "body": body}

        await (Response(status_code=502) if self.is_down else self.relay)(scope, again, send)

    def events(self):
        """The kind and ad of each report since the last call."""
        joined, self.bodies = b"".join(self.bodies), []
        return [(event.kind, event.ad) for event in self.ledger.open(split_reports(joined))]


@pytest.fixture
def tap(network, monkeypatch):
    monkeypatch.setattr(reporter, "FRESH_SECONDS", 0)
    return Tap(network)


@pytest.fixture
def client(network, tap):
    return AdClient(network.settings["broker"], relay=tap.url)


BLANK = (Kind.BLANK, bytes(16))


def shown(*ads):
    return [(Kind.IMPRESSION, ad_key(ad.hit.id)) for ad in ads]


def test_every_request_sends_k_reports_at_once_whatever_the_ads(client, tap, shops, monkeypatch):
    monkeypatch.setenv("NEARVEIL_TOKEN", "the-brokers-own-token")
    client = AdClient(Broker(shops[0]), relay=tap.url)
    for filled in 2, 1, 0:
        ads = client.ads(2, cap=1)
        assert (len(ads), [*map(len, tap.bodies)]) == (filled, [2 * REPORT_BYTES])
        opened = tap.ledger.open(split_reports(tap.bodies[0]))
        assert {event.version.hex() for event in opened} == {shops[0].version}
        assert tap.events() == shown(*ads) + [BLANK] * (2 - filled)
    assert tap.headers == {"host", "accept-encoding", "content-type", "content-length"}


def test_a_damaged_record_or_a_late_refusal_is_reported_as_blanks(client, tap, monkeypatch):
    with pytest.raises(InputError, match="no advertisers"):
        client.ads(3, blocked=["Acme"])
    assert tap.events() == [BLANK] * 3
    monkeypatch.setattr(RecordReader, "parse", lambda self, line: None)
    with pytest.raises(DamagedRecordError):
        client.ads(3)
    assert tap.events() == [BLANK] * 3
    client.seen(client.ads(3, seen=False))
    assert tap.events() == [BLANK] * 3


def test_ads_shown_later_count_place_by_place_and_once(client, tap):
    ads = client.ads(4, seen=False)
    assert (tap.events(), client.profile.impressions(time.time())) == ([], {})
    client.seen(ads, [1, 3])
    assert tap.events() == [*shown(ads[1]), BLANK]
    assert client.profile.impressions(time.time()) == {ads[1].hit.id: 1}
    client.seen(ads)
    client.seen(ads)
    assert tap.events() == shown(ads[0], ads[2])
    assert set(client.profile.impressions(time.time()).values()) == {1}
    for wrong in (ads[:1], None), (ads, [4]), (ads, ads):
        with pytest.raises(InputError):
            client.seen(*wrong)


def test_a_click_is_reported_once(client, tap):
    [ad] = client.ads(1)
    tap.events()
    client.clicked(ad)
    client.clicked(ad.click_code)
    assert tap.events() == [(Kind.CLICK, ad_key(ad.hit.id))]


def test_the_notices_pacing_applies(client, network):
    codes = {ad.hit.id: ad.hit.terms["campaign"] for ad in client.ads(3)}
    network.ledger.pacing = {codes["boots"]: 0, codes["camera"]: 0}
    network.until(lambda: [ad.hit.id for ad in client.ads(3)] == ["flour"])


def test_an_update_is_followed_without_a_failure(client, network, shops):
    assert client.ads(1)[0].version == shops[0].version
    network.broker.switch(shops[1])
    assert client.ads(1)[0].version == shops[1].version


@pytest.mark.parametrize("is_down", [False, True])
def test_a_manifest_made_for_one_reader_is_never_searched(tap, shops, monkeypatch, is_down):
    monkeypatch.setattr(reporter, "VOUCHING_PAUSES", [0])
    client = AdClient(two_faced := Broker(shops[0]), relay=tap.url)
    client.ads(1)
    two_faced.switch(shops[2])
    passes, tap.is_down = two_faced.passes, is_down
    for ask in client.ads, lambda: client.search("boots"):
        with pytest.raises(BrokerError if is_down else UnavailableError):
            ask()
    assert (two_faced.passes, len(tap.events())) == (passes, 1)


def test_a_version_that_has_lapsed_is_dropped_though_the_broker_still_serves_it(
    tap, network, shops, monkeypatch
):
    monkeypatch.setattr(reporter, "VOUCHING_PAUSES", [0])
    monkeypatch.setattr("nearveil.counting.relay.vouching.OVERLAP_SECONDS", 0)
    client = AdClient(Broker(shops[0]), relay=tap.url)
    client.ads(1)
    network.broker.switch(shops[1])
    network.until(
        lambda: shops[1].version in str(network.http.request("GET", tap.url + "/v1/notice").data)
    )
    with pytest.raises(UnavailableError, match="does not vouch"):
        client.ads(1)


def test_while_the_relay_is_down_ads_go_on_for_a_time(client, tap, network, monkeypatch):
    client.ads(1)
    tap.events()
    tap.is_down = True
    later = AdClient(network.settings["broker"], relay=tap.url)
    with pytest.warns(RelayWarning):
        ads = later.ads(2)
    monkeypatch.setattr(reporter, "STALE_SECONDS", 0)
    with pytest.raises(BrokerError, match="502"):
        later.ads(2)
    tap.is_down = False
    later.close()
    assert tap.events() == shown(*ads) != []


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_later_process_sends_what_the_relay_missed_unless_its_version_would_stand_out(
    client, tap, network, shops, monkeypatch, is_replaced
):
    monkeypatch.setattr("nearveil.counting.relay.vouching.OVERLAP_SECONDS", 0)
    client.ads(1)
    tap.events()
    tap.is_down = True
    with pytest.warns(RelayWarning):
        missed = [*client.ads(2), *client.ads(1)]
    tap.is_down = False
    if is_replaced:
        network.broker.switch(shops[1])
        notice = tap.url + "/v1/notice"
        network.until(lambda: shops[1].version in str(network.http.request("GET", notice).data))
    for waiting in [] if is_replaced else missed, []:
        ads = AdClient(network.settings["broker"], relay=tap.url).ads(1)
        assert tap.events() == shown(*ads, *waiting)


def test_with_no_folder_to_write_in_reports_wait_in_memory(tmp_path):
    (tmp_path / "file").touch()
    unsent = Unsent(tmp_path / "file/unsent")
    unsent.keep("ab", report := bytes(REPORT_BYTES))
    for expected in [("ab", report)], []:
        with unsent.taking() as parcels:
            assert parcels == expected


def test_a_relay_that_the_network_could_forge_is_refused(shops):
    with pytest.raises(InputError, match="https://"):
        AdClient(Broker(shops[0]), relay="http://relay.invalid")


def test_the_command_reports_what_it_prints_and_a_click(tap, network):
    def run(options, status=0):
        line = f"ads {network.settings['broker']} --relay {tap.url} {options}"
        result = CliRunner().invoke(main, shlex.split(line))
        assert result.exit_code == status, result.output
        return result

    hits = json.loads(run("-k 4 --json").stdout)["hits"]
    assert tap.events() == [*((Kind.IMPRESSION, ad_key(hit["id"])) for hit in hits), BLANK]
    for _ in range(2):
        run(f"--click {hits[0]['click_code']}")
    first, second = tap.ledger.open(tap.bodies)
    assert (first, first.kind, first.ad) == (second, Kind.CLICK, ad_key(hits[0]["id"]))
    assert "not a click code" in run("--click boots", 2).stderr
    assert run("-k 2").stdout.count("--click ") == 2
    tap.is_down = True
    assert "has not taken" in run(f"--click {hits[1]['click_code']}", 1).stderr
