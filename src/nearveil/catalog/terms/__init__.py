"""The terms on which an ad runs: its advertiser, dates, campaign, bid, budgets and status.

`reading` turns a catalogue's columns into a frame of terms, which stays in the index file.
`campaigns` works out from that frame what each ad pays, and what little the manifest says of it.
"""
