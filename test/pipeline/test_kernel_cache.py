import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys
import numba, numpy
numpy.__version__ = os.environ.get("NUMPY", numpy.__version__)
if read_only := os.environ.get("READ_ONLY"):  # Permissions do not stop root, so the folder only claims to have none.
    access = os.access
    os.access = lambda path, mode: access(path, mode) and not (mode == os.W_OK and str(path).startswith(read_only))
from terrain_recon.runtime.jit import kernel

@kernel
def doubled(value):
    return 2 * value

print([doubled(eval(word)) for word in sys.argv[1:]], sum(doubled.stats.cache_hits.values()))
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process that prints its results, and how many of its signatures came from the cache."""
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(*words, **variables):
        folders = {"NUMBA_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path / "home", "TMPDIR": tmp_path}
        environment = os.environ | {name: str(value) for name, value in (folders | variables).items()}
        command = [sys.executable, "script.py", *words]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    return run


def printed(process):
    return process.communicate(timeout=300)[0].strip()


def cached_files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_two_processes_that_compile_at_once_keep_each_others_kernels_but_not_for_another_numpy(start):
    assert list(map(printed, [start("1"), start("0.25")])) == ["[2] 0", "[0.5] 0"]
    assert printed(start("1", "0.25")) == "[2, 0.5] 2"
    assert printed(start("1", NUMPY="1.26.0")) == "[2] 0"


def test_an_empty_or_damaged_file_is_compiled_again_and_replaced(start, tmp_path):
    printed(start("1", "0.25"))
    empty, flipped = cached_files(tmp_path / "cache")
    empty.write_bytes(b"")
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 1
    flipped.write_bytes(data)
    assert printed(start("1", "0.25")) == "[2, 0.5] 0"
    assert printed(start("1", "0.25")) == "[2, 0.5] 2"


def test_a_read_only_cache_is_used_but_not_one_that_anybody_may_write(start, tmp_path):
    printed(start("1"))
    before = cached_files(tmp_path / "cache")
    assert printed(start("1", "0.25", READ_ONLY=tmp_path / "cache")) == "[2, 0.5] 1"
    assert cached_files(tmp_path / "cache") == before
    assert len(cached_files(tmp_path / "home")) == 1
    (tmp_path / "cache" / "terrain_recon").chmod(0o777)
    assert printed(start("1")) == "[2] 0"


def test_the_compile_command_names_the_cache(cli):
    assert "terrain_recon" in cli("compile").stdout.rpartition("cached in")[2]
