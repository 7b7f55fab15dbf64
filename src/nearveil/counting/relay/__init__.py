"""The publisher's relay, which stands between its readers and the broker's ledger."""

from nearveil.counting.relay.app import Relay

__all__ = ["Relay"]
