"""The `stream-nb` command. Each command imports what it needs when it runs, to start quickly."""

import atexit
import gc
import os
import sys
from importlib import import_module

from consumers.cli.options import app
from stream_nb.errors import StreamNBError

# Importing one of these adds its commands to `app`. They are listed by --help in this order.
for _module in (
    "pipeline_commands",
    "model_commands",
    "evaluation_commands",
    "send_commands",
    "label_commands",
    "operator_commands",
):
    import_module(f"{__name__}.{_module}")


def tune_process() -> None:
    # Our matrices are tiny, so NumPy's extra threads would only waste processor time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collect garbage rarely, and skip it at exit. Batches make many objects but no cycles, and
    # each full collection would scan all of numba's objects for nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main() -> None:
    tune_process()
    try:
        app(prog_name="stream-nb")
    except (StreamNBError, OSError) as error:
        from consumers import logs

        named = isinstance(error, OSError) and error.filename
        logs.fail(f"{error.filename}: {error.strerror}" if named else str(error))  # type: ignore[union-attr]
        sys.exit(1)
