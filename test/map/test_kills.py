import json
import subprocess
import sys

import kills


def test_a_few_kills_leave_whole_maps():
    counts = json.dumps({"build": 2, "live": 1, "merge": 1, "edit": 1})
    result = subprocess.run([sys.executable, kills.__file__, counts], capture_output=True, text=True, check=False)
    assert [json.loads(line)["fault"] for line in result.stdout.splitlines()] == [None] * 5, result.stderr
