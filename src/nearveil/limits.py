"""The stated limits. Builds, clients and brokers all refuse input that exceeds them."""

DENSE_DIMENSIONS = 4_096
SPARSE_DIMENSIONS = 100_000
NONZEROS = 4_096
"""The most values that are not zero in one sparse item."""
POINT_WIDTH = 16_384
"""The most columns in which sparse vectors are ranked. Further dimensions share columns."""
MAGNITUDE = 1e100
"""The largest magnitude of one value in a vector."""
SPREAD = 1e15
"""Under l2 and dot, how many times a value may exceed the largest value of a typical row."""
CURVE_DIMENSIONS = 64
LISTS = CURVE_DIMENSIONS + 1
RANK_VECTORS = 16
"""The most encrypted vectors that one search sends on the `clusters` route."""
CANDIDATES = 1 << 21
"""The most items that one search may score on the `clusters` route."""
WINDOW_ITEMS = 40_000
"""The most items that one search may read on the other routes."""
WINDOW_BYTES = 2_500_000_000
"""The largest size of the matrix of windows on the `hilbert` and `lsh` routes."""
WORD_LISTS = 16
POSTING_BYTES = 1 << 20
"""The most lists of postings that one search may read, and the most bytes in them together."""
HITS = 100
USUAL_INTERESTS = 3
INTERESTS = 8
"""The most interests that one request for ads may carry."""
TRAITS = 32
TRAIT_CELLS = 1 << 26
"""The most fields that a client can filter or choose by, and the most fields times items."""
TRAIT_NUMBERS = 1 << 24
"""The most distinct numbers, prices and dates in all those fields together."""
FILTER_VALUES = 4_096
LISTED_VALUES = 20_480
"""The most values in one filter, and the most if they are plain values in long lists.

A client pads the time to apply any filter to that of so many.
"""
CURRENCIES = 255
"""The most currencies in a field that has ranges."""
RECORD_BYTES = 16_384
LINE_BYTES = 8 * RECORD_BYTES
"""The longest that a record may be as JSON, which is how it travels."""
PICTURE_FILE_BYTES = 20 << 20
PICTURE_PIXELS = 64_000_000
PICTURE_SECONDS = 20
"""The most bytes and pixels in one of a feed's pictures, and the timeout for fetching it."""
PICTURE_RUN_SECONDS = 120
"""How long a build or an update may spend fetching pictures, plus a second for each picture."""
PICTURE_BYTES = 5_000
"""The size to which a picture is shrunk."""
DOCUMENT_BYTES = 16 << 20
"""The largest Markdown, text or HTML file that is cut into passages."""
FETCHES = 128
"""The most columns of records that one search fetches."""
PROBE_VISITS = 10
"""The fewest visits on which a person is identified or verified."""
ENROLMENT_VISITS = 40
OWN_DAYS = 5
"""The fewest days of `PROBE_VISITS` visits that a user needs in a gallery with no background."""
FUTURE_DAYS = 7
"""A gallery stores no visit that is dated further ahead of this machine's clock."""

FRESH_DAYS = 30
"""How long after a template's last visit the stated error rates hold."""
ASSIGNED_PAIRS = 25_000_000
"""The most pairs of a probe and a user that `identify` compares to match them one to one."""
BACKGROUND_USERS = 8
BACKGROUND_VISITS = 100
BACKGROUND_DAYS = 2
"""The fewest users that make a background, and the fewest visits and days that each needs."""
ACCEPTED_HOSTS = 3
"""The fewest distinct hosts that browsing needs to be accepted, if there is no background."""
MANIFEST_BYTES = 64 << 20
MESSAGE_BYTES = 64 << 20
REQUEST_REPORTS = 128
"""The most reports in one request from a device to a relay."""
NOTICE_BYTES = 4 << 20
BATCH_REPORTS = 10_000
"""The most reports in one batch from a relay to the ledger."""
LEDGER_DAYS = 30
"""How long a ledger accepts late batches, bills a replaced index, and remembers a nonce."""
BATCH_DAYS = 366
"""How long a ledger remembers a batch's id. It bills no batch that is older."""
USUAL_BATCH = 500
USUAL_STORE_MEGABYTES = 2_000
USUAL_VERSIONS_PER_HOUR = 12
"""A relay's default settings."""
