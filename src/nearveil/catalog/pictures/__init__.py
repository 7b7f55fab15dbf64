"""Put each item's picture inside its record, since a device that fetched it would give the ad away.

`attaching` is the way in. A feed is a stranger's, so `download` and `local` guard what is read, and
`shrinking` what is decoded.
"""
