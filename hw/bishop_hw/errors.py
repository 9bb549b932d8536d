"""Errors that are the user's to read. Each message names the cause, then the remedy."""

import re
import resource

# As torch, CUDA, wasmtime, the C and C++ libraries, the loader and Python's threads say it.
NO_MEMORY = re.compile(
    r"can't allocate memory|Cannot allocate memory|not enough memory:|CUDA.* out of memory"
    r"|mmap failed|bad_alloc|failed to map segment|can't start new thread|\bMemoryError"
    r"|memory allocation of \d+ bytes failed|virtual memory exhausted|out of memory allocating"
)


class BishopError(Exception):
    """Base of every error that the command line prints without a traceback."""

    exit_code = 2


class InputError(BishopError, ValueError):
    """A file, setting or model that cannot be used."""


class ToolError(BishopError):
    """An outside tool or device is missing, or failed."""


class CheckError(BishopError):
    """The work ran and its verdict is no: a mismatch, missed timing, a design that is too big."""

    exit_code = 1


def out_of_memory(error: BaseException | None) -> ToolError | None:
    """The error to show if `error`, or whatever led to it, came of a lack of memory."""
    if isinstance(error, BishopError) and "memory" in str(error):
        return None  # it says so itself, and more exactly
    while error is not None:
        # Our own messages quote the user's files, which may say anything.
        ours = isinstance(error, BishopError)
        if isinstance(error, MemoryError) or (not ours and NO_MEMORY.search(str(error))):
            return ToolError(f"Out of memory. {memory_remedy()}")
        error = error.__cause__ or error.__context__
    return None


def memory_remedy() -> str:
    usual = "a smaller model, config, batch or --limit, or fewer jobs."
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return f"Use {usual}"
    return (
        f"`ulimit -v` allows {limit / 1e9:.1f} GB of address space, and torch and Yosys reserve "
        f"far more than they use. Raise that limit, or use {usual}"
    )
