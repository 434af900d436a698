"""Reads Image and CompressedImage messages as pixels: RGB, or one channel in native byte order."""

import io
import struct
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.types import Picture

MAX_PIXELS = 50_000_000

_PLAIN = {"mono8": "mono8", "8uc1": "mono8", "mono16": "mono16"}
_PLAIN |= {name: name.upper() for name in ("16uc1", "16sc1", "32sc1", "32fc1")}
# Element type, channels, and OpenCV's conversion to RGB.
_LAYOUTS: dict[str, tuple[str, int, str | None]] = {
    "mono8": ("u1", 1, None),
    "8uc1": ("u1", 1, None),
    "mono16": ("u2", 1, None),
    "16uc1": ("u2", 1, None),
    "16sc1": ("i2", 1, None),
    "32sc1": ("i4", 1, None),
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    "8uc3": ("u1", 3, "BGR2RGB"),
    "8uc4": ("u1", 4, "BGRA2RGB"),
    "yuv422": ("u1", 2, "YUV2RGB_UYVY"),
    "uyvy": ("u1", 2, "YUV2RGB_UYVY"),
    "yuv422_yuy2": ("u1", 2, "YUV2RGB_YUY2"),
    "yuyv": ("u1", 2, "YUV2RGB_YUY2"),
    "nv12": ("u1", 1, "YUV2RGB_NV12"),
    "nv21": ("u1", 1, "YUV2RGB_NV21"),
    **{
        f"{name}{8 * size}": (f"u{size}", channels, conversion)
        for size in (1, 2)
        for name, channels, conversion in (
            ("rgb", 3, None),
            ("bgr", 3, "BGR2RGB"),
            ("rgba", 4, "RGBA2RGB"),
            ("bgra", 4, "BGRA2RGB"),
            # OpenCV names a Bayer pattern by its second row.
            ("bayer_rggb", 1, "BayerBG2RGB"),
            ("bayer_bggr", 1, "BayerRG2RGB"),
            ("bayer_gbrg", 1, "BayerGR2RGB"),
            ("bayer_grbg", 1, "BayerGB2RGB"),
        )
    },
}
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format, and two terms of the inverse depth
_PNG_MAGIC = b"\x89PNG"


def read_image(message: Any, stamp: int, frame: str) -> Picture:
    """Read a deserialised Image. Raises BadMessageError for an unknown encoding or too few bytes."""
    encoding = message.encoding.strip().lower()
    if encoding not in _LAYOUTS:
        raise BadMessageError("bad_encoding", f"the image encoding {message.encoding[:40]!r} is not supported")
    check_size(message.width, message.height)
    element, channels, _ = _LAYOUTS[encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + element)
    rows = message.height * 3 // 2 if encoding in ("nv12", "nv21") else message.height
    row = message.width * channels * dtype.itemsize
    if len(message.data) < rows * row:
        raise BadMessageError(
            "short_buffer",
            f"a {message.width}x{message.height} {message.encoding} image does not fit in {len(message.data)} bytes",
        )
    step = max(message.step, row)
    if (rows - 1) * step + row > len(message.data):
        raise BadMessageError("short_buffer", f"{rows} rows of {step} bytes do not fit in {len(message.data)} bytes")
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    pixels = np.ndarray((rows, message.width, channels), dtype, message.data, 0, strides)
    pixels = np.require(pixels[..., 0] if channels == 1 else pixels, dtype.newbyteorder("="), ("C", "A"))
    return _picture(stamp, frame, pixels, encoding)


def read_compressed_image(message: Any, stamp: int, frame: str) -> Picture:
    """Read a deserialised CompressedImage.

    Its `format` may look like "jpeg", like "rgb8; jpeg compressed bgr8" or like "16UC1; compressedDepth png".
    """
    form = message.format.lower()
    source = form.partition(";")[0].strip()
    if "compresseddepth" in form:
        return _read_compressed_depth(message.data, form, stamp, frame)
    pixels = _unpack(message.data)
    bits = 8 * pixels.itemsize
    if pixels.ndim == 3:
        order = "rgb" if "compressed rgb" in form else "bgr"
        return _picture(stamp, frame, pixels, f"{order}{'a' if pixels.shape[2] == 4 else ''}{bits}")
    element, channels, _ = _LAYOUTS.get(source, ("", 0, None))
    if channels == 1 and np.dtype(element).itemsize == pixels.itemsize:
        return _picture(stamp, frame, pixels.view(element), source)
    return _picture(stamp, frame, pixels, "32fc1" if pixels.dtype == np.float32 else f"mono{bits}")


def _read_compressed_depth(data: NDArray[np.uint8], form: str, stamp: int, frame: str) -> Picture:
    """Read image_transport's compressedDepth, which is a PNG or RVL image of depth or inverse depth."""
    if len(data) < _DEPTH_HEADER.size + 8:
        raise BadMessageError("short_buffer", f"{len(data)} bytes are too few for a compressed depth image")
    has_header = data[:4].tobytes() != _PNG_MAGIC
    body = data[_DEPTH_HEADER.size :] if has_header else data
    if "rvl" in form:
        from terrain_recon.messages.rvl import unpack_rvl

        width, height = struct.unpack_from("<II", body.data)
        check_size(width, height)
        pixels = unpack_rvl(body[8:], height, width)
    else:
        pixels = _unpack(body)
    if pixels.dtype != np.uint16 or pixels.ndim != 2:
        raise BadMessageError("bad_encoding", "the compressed depth image is not 16-bit with one channel")
    if not (has_header and form.startswith("32fc1")):
        return Picture(stamp, frame, pixels, "16UC1")
    _, numerator, offset = _DEPTH_HEADER.unpack_from(data.data)
    with np.errstate(all="ignore"):
        depth = np.where(pixels > 0, numerator / (pixels.astype(np.float32) - offset), np.nan)
    return Picture(stamp, frame, depth.astype(np.float32), "32FC1")


def check_size(width: int, height: int) -> None:
    """Raise BadMessageError if an image is empty, or has more pixels than the limit."""
    if width * height == 0:
        raise BadMessageError("bad_size", f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise BadMessageError("too_large", f"a {width}x{height} image has more than the limit of {MAX_PIXELS:,} pixels")


def _unpack(data: NDArray[np.uint8]) -> NDArray[Any]:
    """Decode the bytes of an image file with OpenCV, once Pillow has shown that its size is within the limit."""
    import cv2
    from PIL import Image

    # A few bytes can unpack to gigabytes, and OpenCV cannot tell the size first.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            size = Image.open(io.BytesIO(data.data), formats=("PNG", "JPEG", "BMP", "TIFF", "WEBP")).size
    except Image.DecompressionBombError:
        raise BadMessageError("too_large", f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError):
        raise BadMessageError("bad_encoding", "the compressed image is no PNG, JPEG, BMP, TIFF or WebP") from None
    check_size(*size)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise BadMessageError("short_buffer", "the compressed image is cut short or damaged")
    return pixels


def _picture(stamp: int, frame: str, pixels: NDArray[Any], encoding: str) -> Picture:
    """Convert pixels of a ROS encoding to one of the few encodings that a Picture may have."""
    if encoding in _PLAIN:
        return Picture(stamp, frame, pixels, _PLAIN[encoding])
    if encoding == "64fc1":
        with np.errstate(all="ignore"):
            return Picture(stamp, frame, pixels.astype(np.float32), "32FC1")
    if encoding not in _LAYOUTS:
        raise BadMessageError("bad_encoding", f"{encoding} images are not supported")
    if pixels.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    if conversion := _LAYOUTS[encoding][2]:
        import cv2

        pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
    return Picture(stamp, frame, pixels, "rgb8")
