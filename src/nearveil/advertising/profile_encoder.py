"""The rule that a profile keeps to one encoder. The slim client needs it without the histories."""

from nearveil.ads.profile import Profile
from nearveil.core.fingerprints import check_prompts, same_items
from nearveil.errors import EncoderMismatchError
from nearveil.text import Encoder


def check_encoder(profile: Profile, encoder: Encoder) -> None:
    """Refuse another encoder than the profile's, which would lose its interests."""
    if profile.encoder and not same_items(profile.encoder, encoder.fingerprint):
        check_prompts(encoder.fingerprint, profile.encoder)
        raise EncoderMismatchError(
            f"the profile was made with another encoder than {encoder.name}; "
            "name that one with --encoder or encoder=, or start a new profile"
        )
