"""What a catalogue's prices and a filter's must agree on."""

SYMBOLS = {"€": "EUR", "$": "USD", "US$": "USD", "£": "GBP"}
POINT_CURRENCIES = "USD", "GBP", "JPY", "¥"
"""Their prices have a decimal point, so "$1,299" is over a thousand."""
