"""Put each item's picture inside its record, since fetching it later would reveal the ad shown.

Start reading at `attaching`. A feed is not trusted, so `download` and `local` limit what is read,
and `shrinking` limits what is decoded.
"""
