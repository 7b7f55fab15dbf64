"""HTTP, both ways."""

HEALTH_PATH = "/healthz"
METRICS_PATH = "/metrics"
MANIFEST_PATH = "/v1/manifest"
QUERY_PATH = "/v1/query"
MEDIA_TYPE = "application/vnd.msgpack"
DEFAULT_PORTS = {"http": 80, "https": 443}
LOOPBACK = r"(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\])"
"""Matches the host of a URL that never leaves this machine."""
