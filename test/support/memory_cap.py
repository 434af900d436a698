"""Runs a command with little memory."""

import os
import resource


def capped(megabytes):
    """Options for `subprocess.run`. The cap is on data, since shared libraries alone map gigabytes."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))

    return {"preexec_fn": limit, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
