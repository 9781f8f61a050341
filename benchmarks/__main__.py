"""python -m benchmarks DATA_FOLDER [SECTION ...]"""

import argparse
import os
from importlib import import_module
from pathlib import Path

from consumers.cli import tune_process

SECTIONS = [
    *("accuracy", "disguises", "mail", "mailboxes", "review", "abstaining", "themes"),
    *("encoder", "teacher"),
    *("library", "size", "commands", "pipeline", "latency", "recount", "serving", "console"),
]


def main():
    parser = argparse.ArgumentParser(description="Run stream-nb and its peers side by side.")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/benchmarks.md says")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all if none")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    tune_process()  # as the command line does; the peers get the same
    for section in arguments.sections or SECTIONS:
        import_module(f"benchmarks.{section}").run(arguments.data.resolve())


if __name__ == "__main__":
    main()
