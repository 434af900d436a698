"""Output files that take their names only once they are complete."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A path of the same name in a scratch folder of the same name, whose files move over once all are complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        folder = Path(scratch) / path.resolve().parent.name
        folder.mkdir(exist_ok=True)
        yield folder / path.name
        _move(folder, path.parent)


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for entry in list(source.iterdir()):
            _move(entry, target / entry.name)
    else:
        source.replace(target)
