"""The facts about currencies that catalogues and filters share, so that both read a price alike."""

SYMBOLS = {"€": "EUR", "$": "USD", "US$": "USD", "£": "GBP"}
POINT_CURRENCIES = "USD", "GBP", "JPY", "¥"
"""The currencies that are written with a decimal point, so that "$1,299" is over a thousand."""
