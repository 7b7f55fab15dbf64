"""The stated limits. Builds, clients and brokers all refuse what lies past them."""

DENSE_DIMENSIONS = 1_536
SPARSE_DIMENSIONS = 100_000
HITS = 100
RECORD_BYTES = 16_384
MANIFEST_BYTES = 64 << 20
MESSAGE_BYTES = 64 << 20
