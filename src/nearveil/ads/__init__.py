"""The part of private ads that runs on the reader's device: interests, targeting and choosing ads.

It needs only NumPy and msgspec, so it also runs in a browser. Encoding text and opening files are
left to `nearveil.advertising`.
"""
