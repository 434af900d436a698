"""Fixtures for all tests. Tests on real data skip where ../shared/data is absent."""

import fcntl
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def kitti_drive(shared_data, pytestconfig):
    """KITTI raw drive 0005, unpacked once into pytest's cache."""
    folder = pytestconfig.cache.mkdir("kitti")
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be unpacking it
        if not (folder / "complete").exists():
            for part in sorted((shared_data / "kitti").glob("*.tar.xz")):
                with tarfile.open(part) as archive:
                    archive.extractall(folder, filter="data")
            (folder / "complete").touch()
    return next(folder.glob("*/*_sync"))


@pytest.fixture(scope="session")
def cli():
    """Runs terrain-recon in a process of its own. With ok=False it must fail, and cleanly."""

    def run(*words, ok=True, **options):
        command = [sys.executable, "-m", "terrain_recon", *map(str, words)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)
        result.stderr = re.sub(
            r"(?m)^([A-Z][\w ]*: \d+%|Compiling kernels.*)\n", "", result.stderr
        )  # progress depends on the machine's load
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == ok, result.stderr
        return result

    return run


@pytest.fixture
def rig():
    """Makes `scenes.Rig`s, and closes them afterwards."""
    from scenes import Rig

    made = []

    def make(*arguments, **options):
        made.append(Rig(*arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.pipeline.close()


@pytest.fixture(scope="session")
def meadow_drive():
    """The messages of a drive through tall grass to a pond, with labels on its scans and in late images."""
    from benchmarks.meadow import Meadow

    return list(Meadow().messages())
