"""Retries work with smaller forward passes after an out-of-memory error, and returns unused memory to the system."""

import ctypes
import gc
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch

from bothways.errors import InputError
from bothways.models.trie import ROW_MULTIPLE

GROWTH_INTERVAL = 256  # calls without a failure before the size doubles, so one long text does not slow a whole job
_FILE_PAGE_FLAG = 1 << 61  # in an entry of /proc/self/pagemap


class PassSize:
    """The adaptive number of tokens per forward pass. It affects speed and memory use, but no score."""

    def __init__(self, maximum: int) -> None:
        self.current = self._maximum = maximum
        self._call_count = 0

    def run_with_retries[Result](
        self, work: Callable[[], Result], clear_caches: Callable[[], None] = lambda: None
    ) -> Result:
        """Run `work`, which reads `current`. After each out-of-memory error, clear the caches and halve `current`."""
        self._call_count += 1
        if self._call_count > GROWTH_INTERVAL:
            self.current, self._call_count = min(2 * self.current, self._maximum), 0
        initial_size, has_failed = self.current, False
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
            # The traceback references the failed pass's tensors until the except block ends.
            clear_caches()
            gc.collect()
            torch.cuda.empty_cache()
            if has_failed and self.current <= ROW_MULTIPLE:
                self.current = initial_size
                raise InputError(
                    f"The GPU ran out of memory, even in passes of {ROW_MULTIPLE} tokens. Shorten the texts, use fewer "
                    'demonstrations, stop other programs that use it, or choose `dtype="bfloat16"` or a smaller model.'
                )
            self.current = max(self.current // 2, min(self.current, ROW_MULTIPLE))
            self._call_count, has_failed = 0, True


@contextmanager
def guard_model_allocation() -> Iterator[None]:
    """Convert an out-of-memory error while a scorer is built to an InputError."""
    try:
        yield
        # glibc raises its mmap threshold to the largest freed block under 32 MB. Without this allocation, it would
        # return each layer's activations to the system, and the next layer would page-fault them in again.
        torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise InputError(
            "The model does not fit into the GPU's free memory. Stop other programs that use it, or choose "
            '`dtype="bfloat16"`, a smaller model or `device="cpu"`.'
        ) from None


def release_free_memory() -> None:
    """Return the heap's free pages to the system, where glibc is the allocator.

    oneDNN keeps small blocks for each new shape. They split the large freed blocks, which are then not reused.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def release_mapped_pages(weight: torch.Tensor) -> None:
    """Remove a memory-mapped weight, which has been copied, from the resident set. Reading it maps the pages again.

    On Linux only, and only if every page is an unmodified page of a file, so that the weight keeps its value.
    """
    if sys.platform != "linux" or not weight.is_cpu:
        return
    first_page = -(-weight.data_ptr() // mmap.PAGESIZE)
    page_count = (weight.data_ptr() + weight.nbytes) // mmap.PAGESIZE - first_page
    if page_count > 0:
        with suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as page_map:
            entries = np.frombuffer(os.pread(page_map.fileno(), 8 * page_count, 8 * first_page), np.uint64)
            if np.count_nonzero(entries & _FILE_PAGE_FLAG) == page_count:
                address, size = ctypes.c_void_p(first_page * mmap.PAGESIZE), ctypes.c_size_t(page_count * mmap.PAGESIZE)
                ctypes.CDLL(None).madvise(address, size, mmap.MADV_DONTNEED)


def _is_out_of_memory(error: RuntimeError) -> bool:
    # MPS, and CUDA libraries with their own allocators, raise a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or any(
        phrase in str(error) for phrase in ("out of memory", "ALLOC_FAILED")
    )
