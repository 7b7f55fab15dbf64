"""Turn an untrusted picture file into a small data: URI that holds nothing but its pixels."""

import base64
import io
import threading

from PIL import Image, ImageOps

from nearveil import limits
from nearveil.catalog.pictures.choice import PictureError

SIDE = 192
"""The longest side in pixels, which is sharp on a phone at the size that the slot shows."""
RECIPE = f"webp {SIDE} {limits.PICTURE_BYTES}"
"""Part of each cache key. It must change whenever `shrink` would give a different result."""

# Browsers read these too, so their decoders are well tried. Some of Pillow's others run programs.
_FORMATS = "JPEG", "PNG", "GIF", "WEBP", "AVIF"
# Every fetch is as large as the largest record, so a busy picture gives up quality and then size.
_ATTEMPTS = (SIDE, 75), (SIDE, 55), (SIDE, 35), (160, 35), (128, 35), (96, 30), (64, 20)
_JPEG_SCAN, _MOST_SCANS = b"\xff\xda", 100
_decoding = threading.Semaphore(2)  # the largest picture takes half a gigabyte


def shrink(content: bytes) -> str:
    with _decoding:
        picture = _decoded(content)
    for side, quality in _ATTEMPTS:
        smaller, file = picture.copy(), io.BytesIO()
        smaller.thumbnail((side, side), Image.Resampling.LANCZOS)
        smaller.save(file, "WEBP", quality=quality)
        if file.tell() <= limits.PICTURE_BYTES:
            break
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def _decoded(content: bytes) -> Image.Image:
    """Return the first frame, turned upright, laid on white, and no larger than `SIDE`."""
    too_large = PictureError(f"over {limits.PICTURE_PIXELS // 10**6} million pixels")
    try:
        picture: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if picture.width * picture.height > limits.PICTURE_PIXELS:
            raise too_large
        # Each scan of a JPEG takes a few bytes to write, and a pass over every pixel to read.
        if picture.format in ("JPEG", "MPO") and content.count(_JPEG_SCAN) > _MOST_SCANS:
            raise PictureError("a JPEG of too many scans")
        picture.draft(None, (2 * SIDE, 2 * SIDE))
        if picture.mode == "I;16":  # a conversion would clip its greys, and not scale them
            picture = picture.point(lambda grey: grey / 257)
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
        picture.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
        picture = ImageOps.exif_transpose(picture).convert("RGBA")
    except PictureError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # decoders raise many kinds of error on damaged files
        raise PictureError("not a whole JPEG, PNG, GIF, WebP or AVIF") from None
    plain = Image.new("RGB", picture.size, "white")  # a new picture has no metadata
    plain.paste(picture, mask=picture)
    return plain
