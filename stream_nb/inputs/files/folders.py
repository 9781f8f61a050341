"""What a folder or an archive holds: which files are input, in what order, under which label.

One rule serves both. A folder holds one kind of thing, whichever most of its files are: mails,
documents, or data files that have rows of their own. What does not belong is a side file.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, Literal, NamedTuple

Holds = Literal["mailbox", "mail", "data", "document", "nothing"]
Opener = Callable[[], IO[bytes]]

_FILES_SURVEYED = 25  # in each folder
_NOT_INPUT = re.compile(
    r"\.|__MACOSX$|(?:thumbs\.db|desktop\.ini|(?:readme|licen[sc]e)(?:\.md|\.txt)?)$", re.IGNORECASE
)
_TRASHED = re.compile(r"[:;!]2,[A-Za-z]*T[A-Za-z]*$")  # a Maildir's flags end the file's name


class Tree(NamedTuple):
    """The files and folders under a root. Their paths start with the root's."""

    name: str  # of the root, as the user knows it
    root: PurePath
    files: dict[PurePath, Opener]
    folders: set[PurePath]


class Entry(NamedTuple):
    """A file, and what its place says about it."""

    path: PurePath
    among: Holds
    label: str | None  # its folder's
    is_deleted: bool


def folder_tree(folder: Path) -> Tree:
    root = folder.resolve()
    tree = Tree(
        str(folder), root, {}, {root.parent / "cur"} if (root.parent / "cur").is_dir() else set()
    )
    for name, subfolders, files in os.walk(root, onerror=_raise):
        here = Path(name)
        subfolders[:] = [
            each for each in subfolders if each[0] != "." or (here / each / "cur").is_dir()
        ]
        tree.folders.add(here)
        tree.files.update({here / file: partial(_open, here / file) for file in files})
    return tree


@contextmanager
def archive_tree(stream: IO[bytes], name: str, is_zip: bool) -> Iterator[Tree]:
    """The root is the one folder that holds everything, or else is named after the archive."""
    import tarfile
    import zipfile

    members: dict[str, Any]
    try:
        if is_zip:
            archive = zipfile.ZipFile(stream)
            members = {
                m.filename: not m.is_dir() and partial(archive.open, m) for m in archive.filelist
            }
        else:
            tar = tarfile.TarFile(fileobj=stream)
            members = {
                m.name: m.isfile() and partial(tar.extractfile, m)
                for m in tar
                if m.isfile() or m.isdir()
            }
        root = PurePath(stem(name))
        paths = {root / inner.lstrip("/"): opener for inner, opener in members.items()}
        files = {path: opener for path, opener in paths.items() if opener}
        folders = {
            parent for path in paths for parent in path.parents
        } | paths.keys() - files.keys()
        depth = len(root.parts) + 1
        tops = {PurePath(*path.parts[:depth]) for path in files if "__MACOSX" not in path.parts}
        if len(tops) == 1 and tops <= folders:
            root = tops.pop()
            name = f"{name}/{root.name}"
        yield Tree(name, root, files, folders)
    except (tarfile.TarError, zipfile.BadZipFile, RuntimeError) as error:
        raise OSError(f"damaged or encrypted archive: {error}") from None


def input_paths(tree: Tree) -> list[PurePath]:
    """In natural order of file names across all the folders.

    So `ham/1`, `spam/2`, `ham/10` come in that order, and numbered or dated names stay a timeline.
    """
    maildirs = _maildirs(tree)

    def is_input(folder: PurePath) -> bool:
        if folder == tree.root or folder == folder.parent:
            return folder == tree.root
        if folder.name == "tmp" and folder.parent in maildirs:  # it holds unfinished mail
            return False
        return (folder in maildirs or not _NOT_INPUT.match(folder.name)) and is_input(folder.parent)

    # A Maildir's own files are its indexes.
    folders = set(filter(is_input, tree.folders)) - maildirs
    paths = [path for path in tree.files if path.parent in folders]
    return sorted((path for path in paths if not _NOT_INPUT.match(path.name)), key=_natural)


def entries(tree: Tree, holds: Callable[[PurePath], Holds], labelled: bool) -> Iterator[Entry]:
    """With `labelled`, folders are classes, so a document beside them belongs to none."""
    paths, maildirs = input_paths(tree), _maildirs(tree)
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    in_maildirs = {f for f in by_folder if f.name in ("cur", "new") and f.parent in maildirs}
    above = {parent for folder in by_folder for parent in folder.parents}
    kinds = {
        folder: "mail" if folder in in_maildirs else _most(map(holds, _spread(files)))
        for folder, files in by_folder.items()
    }
    is_mail_store = in_maildirs or "mailbox" in kinds.values()
    for path in paths:
        among, label = kinds[folder := path.parent], printable(folder.name) or None
        if folder in in_maildirs:
            label = printable(_maildir_label(folder.parent, maildirs))
        elif is_mail_store and among != "mail":
            among = "mailbox"
        elif labelled and folder in above and (among == "document" or folder == tree.root):
            among, label = "data", None
        yield Entry(path, among, label, folder in in_maildirs and bool(_TRASHED.search(path.name)))


def mbox_label(path: PurePath) -> str:
    """Its name. Apple Mail exports `Junk.mbox/mbox`."""
    return printable(stem(path.parent.name if path.name == "mbox" else path.name) or path.name)


def stem(name: str) -> str:
    return PurePath(name).name.lstrip(".").partition(".")[0]


def printable(name: str) -> str:
    """File names that are not UTF-8 come with lone surrogates."""
    return os.fsencode(name).decode(errors="replace")


def _maildirs(tree: Tree) -> set[PurePath]:
    return {folder.parent for folder in tree.folders if folder.name == "cur"}


def _maildir_label(maildir: PurePath, maildirs: set[PurePath]) -> str:
    """The top of a Maildir, which holds mailboxes such as `.Junk`, is the inbox."""
    name = maildir.name.lstrip(".")
    has_mailboxes = any(each.parent == maildir and each.name[:1] == "." for each in maildirs)
    return "inbox" if has_mailboxes or name.casefold() == "maildir" else name


def _spread(paths: list[PurePath]) -> list[PurePath]:
    return paths[:: -(-len(paths) // _FILES_SURVEYED)]


def _most(kinds: Iterator[Holds]) -> Holds:
    counts = Counter(kinds)
    if 4 * counts["mailbox"] > counts["mail"]:  # a mailbox of one mail passes for a mail
        return "mailbox"
    in_a_tie: tuple[Holds, ...] = ("data", "mail", "document")
    return max(in_a_tie, key=counts.__getitem__)


def _natural(path: PurePath) -> tuple[list[str | int], PurePath]:
    pieces = re.split(r"(\d+)", path.name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _raise(error: OSError) -> None:
    raise error
