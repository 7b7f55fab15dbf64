"""HTTP, both ways."""

MANIFEST_PATH = "/v1/manifest"
QUERY_PATH = "/v1/query"
MEDIA_TYPE = "application/vnd.msgpack"
