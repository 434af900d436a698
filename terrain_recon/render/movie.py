"""Writes pictures as a still, a GIF or an MP4."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from terrain_recon.errors import SettingsError, TerrainError

Frames = Iterator[NDArray[np.uint8]]

_MOST_GIF_PIXELS = 300_000_000  # Pillow holds all frames in memory
_GIF_COLORS = 128


def check_gif_size(size: tuple[int, int], frames: int, fps: float) -> None:
    """Raise SettingsError if a GIF would be too fast to play or too large for memory."""
    if fps > 50:
        raise SettingsError("A GIF plays at most 50 frames a second; lower --fps, or render an .mp4.")
    if size[0] * size[1] * frames > _MOST_GIF_PIXELS:
        raise SettingsError(f"{frames} frames of that size are too many for a GIF; lower --size, or render an .mp4.")


def write_frames(path: Path, frames: Frames, size: tuple[int, int], fps: float) -> None:
    """Write RGB frames in the format that the path's suffix names. A still gets the first frame."""
    suffix = path.suffix.lower()
    if suffix == ".mp4":
        _write_mp4(path, frames, size, fps)
    elif suffix == ".gif":
        images = map(_with_palette, frames)
        next(images).save(path, save_all=True, append_images=images, duration=round(100 / fps) * 10, loop=0)
    else:
        Image.fromarray(next(frames)).save(path, quality=92, compress_level=3)


def _with_palette(frame: NDArray[np.uint8]) -> Image.Image:
    """Reduce a frame to a palette that is chosen from a sample of its pixels. Dithering would double the file."""
    palette = Image.fromarray(frame[::4, ::4]).quantize(_GIF_COLORS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    return Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)


def _write_mp4(path: Path, frames: Frames, size: tuple[int, int], fps: float) -> None:
    try:
        import imageio_ffmpeg

        imageio_ffmpeg.get_ffmpeg_exe()
    except (ImportError, RuntimeError) as error:
        raise TerrainError("An MP4 needs ffmpeg; run `pip install imageio-ffmpeg`, or render a .gif.") from error
    # H.264 needs even sides.
    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-crf", "21", "-preset", "faster", "-movflags", "+faststart"]
    encoder = imageio_ffmpeg.write_frames(
        str(path.absolute()), size, fps=fps, codec="libx264", quality=None, macro_block_size=1, output_params=options
    )
    try:
        with contextlib.closing(encoder):
            encoder.send(None)
            for frame in frames:
                encoder.send(frame)
    except OSError as error:
        raise TerrainError(f"ffmpeg could not write {path.name}; check that the disk has room.") from error
