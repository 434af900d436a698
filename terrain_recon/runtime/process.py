"""Sets up a process that is all ours, as a command's or a node's is. Call it before numpy is imported."""

import atexit
import ctypes
import gc
import os
import sys

_THREAD_TURN = 0.0002  # s; a thread that comes out of a kernel waits so long for Python's lock
_OBJECTS_A_COLLECTION = 10_000
_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def tune_process() -> None:
    """Set the threads, the memory allocator and the garbage collector up for mapping."""
    # At exit, Python would search all of numba's objects for garbage several times, which takes 0.4 s.
    atexit.register(gc.freeze)
    # With its usual threshold, the collector would also search them again and again while they are imported.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    # Our matrices are small, and after each a BLAS thread would spin on the core that fusion needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER", "0")  # OpenCV's threads would too.
    sys.setswitchinterval(_THREAD_TURN)
    # glibc would hand each large array's pages back to the system, and fault them in again for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)  # What one thread has freed can then serve the others.
