"""The entry point of the `bothways` process."""

import atexit
import os
import sys
from contextlib import suppress


def run_process() -> None:
    """Run the command line, and exit without the interpreter's teardown.

    The teardown spends most of its time in garbage collection of torch's objects. `gc.freeze` would avoid that too, but
    then triton's bindings report leaked objects on standard error.
    """
    exit_code = None

    # Registered before the other imports, so that it runs after every library's exit handler.
    @atexit.register
    def skip_teardown() -> None:
        if isinstance(exit_code, int):
            with suppress(OSError, ValueError):  # the teardown then reports the failed flush
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(exit_code)

    from bothways.cli.main import main

    try:
        main()
    except SystemExit as system_exit:
        exit_code = system_exit.code
        raise


if __name__ == "__main__":
    run_process()
