import json
from pathlib import Path

import pytest
from cryptography.hazmat.bindings._rust import openssl
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from nearveil.ads.reporting import REPORT_BYTES, Event, Kind
from nearveil.counting.sealing import SUITE, Opener, new_key, public_key, seal
from nearveil.errors import MessageError

VERSION = "0123456789abcdef" * 2


def test_the_suite_opens_the_vector_of_rfc_9180():
    listed = json.loads(Path(__file__).with_name("rfc9180.json").read_text())
    names = "skRm", "pkRm", "enc", "ct", "info", "aad", "pt"
    private, public, enc, sealed, info, aad, plain = (bytes.fromhex(listed[n]) for n in names)
    assert public_key(private) == public
    # Every vector has associated data, which only this private twin of `decrypt` takes.
    key = X25519PrivateKey.from_private_bytes(private)
    assert openssl.hpke._decrypt_with_aad(SUITE, enc + sealed, key, info, aad) == plain


@pytest.mark.parametrize("ad", [None, 7, "boots", "é" * 5_000])
def test_every_report_has_one_size_and_opens_to_its_event(ad):
    private, event = new_key(), Event.new(VERSION, ad, Kind.CLICK)
    first, second = (seal(public_key(private), event) for _ in range(2))
    assert len(first) == REPORT_BYTES
    assert first[:32] != second[:32]
    assert Opener(private).open(first) == event


def test_a_report_that_was_changed_or_sealed_to_another_key_does_not_open():
    private, event = new_key(), Event.new(VERSION, "boots", Kind.IMPRESSION)
    report = seal(public_key(private), event)
    flipped = [
        report[:at] + bytes([report[at] ^ 1]) + report[at + 1 :] for at in range(len(report))
    ]
    others = [b"", report[:-1], report + b"\0", bytes(REPORT_BYTES)]
    others.append(seal(public_key(new_key()), event))
    assert {Opener(private).open(forged) for forged in flipped + others} == {None}


def test_a_key_of_low_order_is_refused():
    with pytest.raises(MessageError, match="ledger's key"):
        seal(bytes(32), Event.new(VERSION, None, Kind.BLANK))
