import json
import subprocess
import sys

import kills


def test_a_few_kills_leave_whole_maps():
    counts = json.dumps({"build": 3, "live": 1, "merge": 2, "edit": 2})
    result = subprocess.run([sys.executable, kills.__file__, counts], capture_output=True, text=True, check=False)
    assert [json.loads(line)["fault"] for line in result.stdout.splitlines()] == [None] * 8, result.stderr
