"""Settings of the whole process, so the command line makes them and the library never does."""

import atexit
import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_KEPT_BYTES = 2**30


def collect_seldom() -> None:
    """Importing JAX and Flax makes many lasting objects. Searching them for garbage, then and at
    the exit, takes half a second."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Has glibc reuse large buffers, unless the user tunes it. Call it before JAX starts threads.

    On a CPU, each step allocates its scratch space anew. By default that comes from the kernel, a
    page fault at a time, which takes over a third of the CNN's step.
    """
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or is_tuned:
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
    mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
    mallopt(_ARENA_MAX, 1)  # The arenas of other threads hold no buffer over 64 MB.
