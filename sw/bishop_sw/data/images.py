"""Picture files, and fitting pictures to a model's size and channels."""

import io
import re
import warnings
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from bishop_hw.errors import InputError
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.storage import BLOCK_BYTES, Entry

IMAGE_SUFFIXES = frozenset(
    (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
)
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM", "GIF")
_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_SAMPLE_FORMAT = 339  # TIFF's tag; Pillow takes all 32-bit pixels for signed
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The pixels are allocated before they are read. Only a blank picture packs tighter than this.
_TRUSTED_PIXELS = 1 << 24
_MAX_PIXELS_PER_BYTE = 1024


@dataclass(frozen=True)
class DeepPicture:
    """Of 16 or 32 bits. Its file does not say how many of them the camera used."""

    values: np.ndarray
    """C,H,W."""
    alpha: tuple[NDArray[np.uint8], ...] = ()
    """Its plane, if it has one. That fills its range, whatever the colours do."""

    @property
    def bits(self) -> int:
        """The usual depth that holds its values."""
        needed = max(int(self.values.max()), 0).bit_length()
        return next(depth for depth in _DEPTHS if depth >= needed)

    def pixels(self, bits: int) -> NDArray[np.uint8]:
        return np.stack([*(self.values.clip(0) >> bits - 8).astype(np.uint8), *self.alpha])


def read_image(file: Entry) -> Image.Image | DeepPicture:
    """Decoded by its content, whatever its suffix, and turned upright by its EXIF tag."""
    # Pillow asks a file for as many bytes as a chunk claims, which a small one in memory ignores.
    small = len(head := file.head(BLOCK_BYTES)) < BLOCK_BYTES
    with io.BytesIO(head) if small else file.open() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of odd metadata, and of sizes below the limit
        try:
            image = Image.open(stream, formats=_FORMATS)
            _check_claim(file, image)
            if deep := _deep_colours(image, stream):
                return deep
            _load(image)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{file} is beyond the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. "
                "Scale it down."
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(
                f"{file} is empty, damaged or not a picture. Save it as PNG or JPEG, or remove it."
            ) from error
        except InputError:
            raise
        except Exception as error:  # each of Pillow's decoders has errors of its own
            raise InputError(
                f"{file} is cut short or damaged ({error}). Copy it again, or remove it."
            ) from error
    return as_picture(image, file)


def _load(image: Image.Image) -> None:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)


def _raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0][3] if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _deep_colours(image: ImageFile.ImageFile, stream: IO[bytes]) -> DeepPicture | None:
    """Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it keeps the low."""
    mode = _raw_mode(image)
    if image.format == "PPM" and image.tile[0][::3] == ("ppm", ("RGB", 0xFFFF)):
        mode = "RGB;16B"
    if mode == "LA;16B":
        planes = _decoded_as("RGBA", stream)  # the four bytes as they are
        high, low = planes[[0, 0, 0, 2]], planes[1:2]
    elif _DEEP_COLOUR.fullmatch(mode):
        other = mode[:-1] + ("L" if mode.endswith("B") else "B")
        high, low = (_decoded_as(each, stream) for each in (mode, other))
    else:
        return None
    return DeepPicture(high[:3].astype(np.uint16) << 8 | low[:3], tuple(high[3:]))


def _decoded_as(mode: str, stream: IO[bytes]) -> NDArray[np.uint8]:
    image = Image.open(stream, formats=_FORMATS)
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]
    if image.format == "PPM":
        image.tile = [image.tile[0]._replace(codec_name="raw", args=mode)]
    _load(image)
    return np.asarray(image).transpose(2, 0, 1)


def _check_claim(file: Entry, image: Image.Image) -> None:
    pixels = image.width * image.height
    if pixels > _TRUSTED_PIXELS and pixels > (size := file.blob().size) * _MAX_PIXELS_PER_BYTE:
        raise InputError(
            f"{file} claims {image.width}x{image.height} pixels in {size:,} bytes, so it is "
            "damaged or blank. Copy it again, or scale it down."
        )


def as_picture(image: Image.Image, origin: object) -> Image.Image | DeepPicture:
    # Pillow's own conversions clip deep pixels at 255, which leaves a white picture.
    if image.mode == "F":
        raise InputError(f"{origin} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.mode == "LAB":
        raise InputError(f"{origin} has Lab colours. Save it as RGB.")
    if image.mode.startswith("I"):
        values = np.asarray(image)[None]
        signed = 2 in getattr(image, "tag_v2", {_SAMPLE_FORMAT: (2,)}).get(_SAMPLE_FORMAT, ())
        return DeepPicture(values.astype(np.int32 if signed else np.uint32))
    if image.mode in ("P", "PA"):
        return image.convert("RGBA")
    return image


def own_shape(image: Image.Image | DeepPicture | np.ndarray) -> tuple[int, ...]:
    if isinstance(image, DeepPicture):
        return image.values.shape
    if isinstance(image, np.ndarray):
        return image.shape
    return (1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width)


def fit_image(
    image: Image.Image | NDArray[np.uint8], rule: Preprocessing, name: str
) -> NDArray[np.uint8]:
    """C,H,W pixels of the model's shape. Alpha is dropped, as the training loaders drop it."""
    if isinstance(image, np.ndarray):
        if image.shape == rule.shape:
            return image
        if len(image) == rule.channels:
            return np.stack([_resize(Image.fromarray(plane), rule) for plane in image])
        if len(image) > 4:
            raise InputError(
                f"{name} has {len(image)} channels, and the model takes {rule.channels}. "
                "Give data of the kind that the model was trained on."
            )
        image = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
    if rule.channels not in _MODES:
        raise InputError(
            f"{name} is a grey or colour picture, and the model takes {rule.channels} channels. "
            "Give an array with that many."
        )
    pixels = _resize(image.convert(_MODES[rule.channels]), rule)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _resize(image: Image.Image, rule: Preprocessing) -> NDArray[np.uint8]:
    size = (rule.width, rule.height)
    if image.size == size:
        return np.asarray(image)
    box = _crop_box(image.width, image.height, rule) if rule.resize == "crop" else None
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, box))


def _crop_box(width: int, height: int, rule: Preprocessing) -> tuple[float, float, float, float]:
    """The part of a picture that scaling and a centre crop keep, rounded as torchvision rounds."""
    new_side, old_side = max(
        (rule.width, width),
        (rule.height, height),
        (rule.short_side or 0, min(width, height)),
        key=lambda sides: sides[0] / sides[1],
    )

    def span(old: int, crop: int) -> tuple[float, float]:
        scaled = old * new_side // old_side
        start = round((scaled - crop) / 2)
        return start * old / scaled, (start + crop) * old / scaled

    (left, right), (top, bottom) = span(width, rule.width), span(height, rule.height)
    return left, top, right, bottom
