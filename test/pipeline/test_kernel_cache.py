import os
import subprocess
import sys

# Each writer waits for the other, then dawdles between choosing a file's name and recording it.
SCRIPT = """
import pathlib, sys, time
from numba.core.caching import IndexDataCacheFile as File
from terrain_recon.runtime.jit import kernel

@kernel
def doubled(value):
    return 2 * value

for word in sys.argv[1:]:
    pathlib.Path(f"ready{word}").touch()
while len(list(pathlib.Path().glob("ready*"))) < 2:
    time.sleep(0.01)
save = File._save_index
File._save_index = lambda *given: (time.sleep(1), save(*given))
print([doubled(eval(word)) for word in sys.argv[1:]], sum(doubled.stats.cache_hits.values()))
"""


def test_two_processes_that_compile_at_once_keep_each_others_kernels(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def start(*words):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "script.py", *words]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    assert [each.communicate(timeout=300)[0] for each in (start("1"), start("0.25"))] == ["[2] 0\n", "[0.5] 0\n"]
    assert start("1", "0.25").communicate(timeout=300)[0] == "[2, 0.5] 2\n"


def test_another_numpy_compiles_its_own_kernels(tmp_path):
    script = "import sys, numpy, numba\nnumpy.__version__ = sys.argv[1]\nfrom terrain_recon.runtime.jit import kernel\n"
    (tmp_path / "script.py").write_text(
        f"{script}@kernel\ndef one():\n    return 1\none()\nprint(one.stats.cache_hits)"
    )

    def is_cached(version):
        command, environment = [sys.executable, "script.py", version], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return "1" in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert [is_cached(version) for version in ("2.2.6", "2.2.6", "1.26.4")] == [False, True, False]
