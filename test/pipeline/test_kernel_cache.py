import os
import subprocess
import sys

# Each writer waits for the other, then dawdles between choosing a file's name and recording it.
SCRIPT = """
import pathlib, sys, time
from numba.core.caching import IndexDataCacheFile as File
from terrain_recon.jit import kernel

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
