"""Paths that no shell has expanded, as in a setting."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """`~` is the home folder. A `~name` of no user stays as it is, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(text))
