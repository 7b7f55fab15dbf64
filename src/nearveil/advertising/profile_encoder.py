"""Check a profile's encoder. This is apart from history.py since the slim client lacks Polars."""

from nearveil.ads.profile import Profile
from nearveil.core.fingerprints import check_prompts, same_items
from nearveil.errors import EncoderMismatchError
from nearveil.text import Encoder


def check_encoder(profile: Profile, encoder: Encoder) -> None:
    """Refuse any encoder but the profile's own, since a new one would clear its interests."""
    if profile.encoder and not same_items(profile.encoder, encoder.fingerprint):
        check_prompts(encoder.fingerprint, profile.encoder)
        raise EncoderMismatchError(
            f"the profile was made with another encoder, not {encoder.name}; "
            "name that one with --encoder or encoder=, or start a new profile"
        )
