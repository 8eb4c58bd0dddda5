"""A worker process that runs stage scripts sequentially, so that they share the cost of their imports.

Usage: python stage_worker.py SOURCE_DIRECTORY

Each line of stdin is a JSON request, `[script, working_directory]`. Each response is a line of JSON on stdout: the
error message, or null. This module must not import churnlab, so that scripts import it from SOURCE_DIRECTORY.
"""

import io
import json
import os
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout


def run_script(script: str, working_directory: str) -> str | None:
    """Run `script` as `__main__`, discarding what it prints. Return its error message, or None on success."""
    os.chdir(working_directory)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as system_exit:
        return str(system_exit.code).removeprefix("error: ") if system_exit.code else None
    except Exception as error:  # The failure of one grid point must not stop the others.
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    sys.path[0] = sys.argv[1]
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Output from a compiled library must not be parsed as a response.
    for request in sys.stdin:
        print(json.dumps(run_script(*json.loads(request))), file=responses, flush=True)
