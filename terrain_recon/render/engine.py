"""Loads Open3D, or says what to install."""

import re
from typing import Any

from terrain_recon.errors import TerrainError

_PACKAGES = {  # Debian's and Ubuntu's, by the library that they hold
    "libusb-1.0": "libusb-1.0-0",
    "libGL": "libgl1",
    "libGLX": "libglx0",
    "libEGL": "libegl1",
    "libX11": "libx11-6",
    "libgomp": "libgomp1",
    "libgfortran": "libgfortran5",
    "libidn2": "libidn2-0",
    "libudev": "libudev1",
    "libc++": "libc++1",
}
_USUAL = ("libusb-1.0-0", "libgl1", "libegl1")


def load_open3d() -> Any:
    """Import Open3D and silence its warnings. Raises TerrainError, with the cure, if it does not load."""
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise TerrainError(_explain(error)) from error
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    return open3d


def _explain(error: Exception) -> str:
    """Return a sentence that says how to mend a failed import."""
    if isinstance(error, ModuleNotFoundError) and error.name == "open3d":
        return "view needs Open3D; run `make install`, or `pip install open3d`."
    library = re.search(r"(lib[\w+.-]+?)\.so[.\d]*(?=: cannot open)", str(error))
    if library is None:
        return f"Open3D does not load ({error}); install it again with `pip install --force-reinstall open3d`."
    # The loader names only the first library that it misses, so the usual others are listed too.
    packages = dict.fromkeys((_PACKAGES.get(library[1], _USUAL[0]), *_USUAL))
    return f"Open3D needs the system library {library[0]}; run `sudo apt install {' '.join(packages)}`."
