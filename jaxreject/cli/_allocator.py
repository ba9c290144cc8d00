"""A setting of the whole process, so the command line makes it and the library never does."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_KEPT_BYTES = 2**30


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
