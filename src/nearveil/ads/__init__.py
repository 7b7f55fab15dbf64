"""The device's half of private ads: interests, targeting rules and the choice of ads.

It needs only NumPy and msgspec, so it also runs in a browser. It encodes no text and opens no
file: `nearveil.advertising` does those.
"""
