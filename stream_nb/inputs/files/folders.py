"""Which files of a folder or an archive are input, in what order, and under which label."""

import os
import re
from pathlib import Path, PurePath

_MAILDIR_FOLDERS = ("cur", "new")
_NOT_INPUT = re.compile(
    r"\.|__MACOSX$|(?:thumbs\.db|desktop\.ini|(?:readme|licen[sc]e)(?:\.md|\.txt)?)$", re.IGNORECASE
)


def list_folder(root: Path) -> list[tuple[Path, str | None]]:
    """Each file with its label, in natural order of file names across all the folders.

    So `ham/1`, `spam/2`, `ham/10` come in that order, and numbered or dated names stay a timeline.
    """
    found = []
    for name, subfolders, files in os.walk(root, onerror=_raise):
        folder = Path(name)
        if _is_maildir(folder):  # its own files are indexes, and `tmp` holds unfinished mail
            subfolders[:] = [each for each in subfolders if each != "tmp"]
            files = []
        subfolders[:] = [
            each for each in subfolders if is_input(each) or _is_maildir(folder / each)
        ]
        label = None if folder == root and subfolders else folder_label(folder.resolve())
        for file in filter(is_input, files):
            is_named_mbox = folder == root and file.lower().endswith((".mbox", ".mbox.gz"))
            found.append((folder / file, mbox_label(file) if is_named_mbox else label))
    return sorted(found, key=lambda entry: (_natural(entry[0].name), entry[0]))


def is_input(name: str) -> bool:
    return not _NOT_INPUT.match(name)


def is_archived_input(path: PurePath) -> bool:
    in_maildir = path.parent.name in _MAILDIR_FOLDERS
    return is_input(path.name) and (in_maildir or all(map(is_input, path.parent.parts)))


def folder_label(folder: PurePath) -> str | None:
    """The folder's name, or for a Maildir's `cur` and `new` the mailbox's, as in `.Junk/cur`."""
    if folder.name in _MAILDIR_FOLDERS:
        folder = folder.parent
    return printable(folder.name.lstrip(".")) or None


def mbox_label(name: str) -> str:
    return printable(name.partition(".")[0])


def printable(name: str) -> str:
    """File names that are not UTF-8 come with lone surrogates."""
    return os.fsencode(name).decode(errors="replace")


def _is_maildir(folder: Path) -> bool:
    return (folder / "cur").is_dir()


def _natural(name: str) -> list[str | int]:
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _raise(error: OSError) -> None:
    raise error
