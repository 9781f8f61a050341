"""Find the input files of a folder or an archive, with their order and their labels.

Each folder is taken to hold one kind of file, whichever most of its files are: mails, documents,
or data files that have rows of their own. Files that do not belong are "side files", and skipped.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse, starmap
from math import ceil
from pathlib import Path, PurePath
from typing import IO, Any, Literal, NamedTuple

from stream_nb.inputs.limits import check_expansion

Holds = Literal["mailbox", "mail", "data", "document", "nothing"]
Opener = Callable[[], IO[bytes]]

_FILES_SURVEYED = 25  # the most files read in each folder to tell what kind it holds
_NOT_INPUT = re.compile(
    r"\.|__MACOSX$|(?:thumbs\.db|desktop\.ini|(?:readme|licen[sc]e)(?:\.md|\.txt)?)$", re.IGNORECASE
)
_MAILDIR_PARTS = ("cur", "new")
_MBOX_ENDING = re.compile(r"(?:\.(?:mbo?x|txt|gz|xz|bz2|zstd?|[\d-]+))+$", re.IGNORECASE)
_NUMBER = re.compile(r"(\d{1,100})")
_TRASHED = re.compile(r"[:;!]2,[A-Za-z]*T[A-Za-z]*$")  # a Maildir file with the T (trashed) flag


class Tree(NamedTuple):
    """A folder tree. `folders` maps each folder's path, including `root`, to its files by name."""

    name: str  # the root's name, as the user knows it
    root: PurePath
    folders: dict[PurePath, dict[str, Opener]]


class FolderItem(NamedTuple):
    """A file in a folder or archive, with what can be inferred from where it is."""

    name: str  # the file's path, as the user knows it
    open: Opener
    among: Holds  # the kind of file that its folder mostly holds
    label: str | None  # the label that its folder gives
    is_deleted: bool


def folder_tree(folder: Path) -> Tree:
    root = folder.resolve()
    # A Maildir is recognised by its `cur` folder. If the user named a Maildir's `new` folder,
    # `cur` is beside it, so list that too.
    cur = root.parent / "cur"
    tree = Tree(str(folder), root, {cur: {}} if cur.is_dir() else {})
    for name, subfolders, files in os.walk(root, onerror=_raise):
        here = Path(name)
        subfolders[:] = [
            each
            for each in subfolders
            if each[0] != "." or any((here / each / part).is_dir() for part in _MAILDIR_PARTS)
        ]
        tree.folders[here] = {file: partial(_open, f"{name}/{file}") for file in files}
    return tree


@contextmanager
def archive_tree(stream: IO[bytes], name: str, is_zip: bool) -> Iterator[Tree]:
    """Open an archive as a tree, named after its only top folder, or else after the archive."""
    import tarfile
    import zipfile

    root = PurePath(PurePath(name).name.lstrip(".").partition(".")[0])
    folders: dict[PurePath, dict[str, Opener]] = {root: {}}

    def add(member: str, opener: Any, is_file: bool) -> None:
        path = root / member.lstrip("/")
        if is_file:
            folders.setdefault(path.parent, {})[path.name] = opener
        elif path != root:
            folders.setdefault(path, {})

    try:
        if is_zip:
            archive = zipfile.ZipFile(stream)
            for info in archive.infolist():
                add(info.filename, partial(archive.open, info), not info.is_dir())
        else:
            tar = tarfile.TarFile(fileobj=stream)
            for member in tar:
                add(member.name, partial(tar.extractfile, member), member.isfile())
            # A tar is not compressed, but sparse files in it can still unpack to a huge size.
            check_expansion(sum(member.size for member in tar), stream.seek(0, 2))
        tops = {each.relative_to(root).parts[:1] for each in folders if folders[each]} - {
            ("__MACOSX",)
        }
        if len(tops) == 1 and (top := tops.pop()):
            name, root = f"{name}/{top[0]}", root / top[0]
        yield Tree(name, root, folders)
    except (tarfile.TarError, zipfile.BadZipFile, RuntimeError) as error:
        raise OSError(f"damaged or encrypted archive: {error}") from None


def input_files(tree: Tree) -> dict[PurePath, list[str]]:
    """Return the names of the input files, for each folder that has any."""
    maildirs = _maildirs(tree)

    def is_input(folder: PurePath) -> bool:
        if folder == tree.root or folder == folder.parent:
            return folder == tree.root
        if folder.name == "tmp" and folder.parent in maildirs:  # mail still arriving
            return False
        return (folder in maildirs or not _NOT_INPUT.match(folder.name)) and is_input(folder.parent)

    found = {
        folder: sorted(filterfalse(_NOT_INPUT.match, files))
        for folder, files in tree.folders.items()
        # A maildir's mail is in its `cur` and `new` subfolders, so skip the files at its top level.
        if is_input(folder) and folder not in maildirs
    }
    return {folder: names for folder, names in found.items() if names}


def entries(tree: Tree, holds: Callable[[str, Opener], Holds], labelled: bool) -> list[FolderItem]:
    """Return the input files, in natural order of their names across all the folders.

    So `ham/1`, `spam/2`, `ham/10` come in that order, and numbered or dated names stay a timeline.
    `holds` tells a file's kind. With `labelled`, the folders' names are labels, so a file that lies
    beside those folders is marked to be skipped.
    """
    inputs, maildirs = input_files(tree), _maildirs(tree)
    in_maildirs = {f for f in inputs if f.name in _MAILDIR_PARTS and f.parent in maildirs}

    def files(folder: PurePath) -> list[tuple[str, Opener]]:
        shown = tree.name / folder.relative_to(tree.root)
        start = f"{shown}/" if shown.parts else ""
        return [(printable(start + name), tree.folders[folder][name]) for name in inputs[folder]]

    kinds = {
        folder: "mail" if folder in in_maildirs else _commonest_kind(files(folder), holds)
        for folder in inputs
    }
    is_mail_store = in_maildirs or "mailbox" in kinds.values()
    if labelled and not is_mail_store:
        kinds |= _not_classes(tree.root, kinds, inputs)
    found = []
    for folder, among in kinds.items():
        label, has_flags = printable(folder.name) or None, folder in in_maildirs
        if has_flags:
            label = printable(_maildir_label(folder.parent, maildirs))
        elif is_mail_store and among != "mail":
            among = "mailbox"
        elif folder == tree.root and len(kinds) > 1:
            label = None
        found += [
            FolderItem(name, opener, among, label, has_flags and bool(_TRASHED.search(name)))
            for name, opener in files(folder)
        ]
    return sorted(found, key=_natural)


def _not_classes(
    root: PurePath, kinds: dict[PurePath, Holds], inputs: dict[PurePath, list[str]]
) -> dict[PurePath, Holds]:
    """Return the folders whose names are not labels, with the kind of file to read from each.

    If folders such as `ham` and `spam` give the labels, the folders above them get "nothing". If
    data files give the labels, a folder of documents gets "data", so its documents are skipped.
    """
    loose = [folder for folder in kinds if kinds[folder] in ("mail", "document") and folder != root]
    filled = [folder for folder in loose if len(inputs[folder]) > 1]
    if "data" in kinds.values() and len(filled) < 2:
        return {folder: "data" for folder in kinds if kinds[folder] == "document"}
    classes_below = Counter(parent for folder in loose for parent in folder.parents)
    return {
        folder: "nothing"
        for folder, kind in kinds.items()
        if classes_below[folder] > (0 if folder == root else 1) and kind != "mail"
    }


def mbox_label(path: PurePath) -> str:
    """Return the label that an mbox's name gives. For Apple Mail's `Junk.mbox/mbox`, it is `Junk`.

    >>> [mbox_label(PurePath(name)) for name in ("spam.2.mbox.gz", "INBOX.Junk")]
    ['spam', 'INBOX.Junk']
    """
    name = path.parent.name if path.name == "mbox" else path.name
    return printable(_MBOX_ENDING.sub("", name.lstrip(".")) or path.name)


def printable(name: str) -> str:
    """Replace the lone surrogates that come in a file name that is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _maildirs(tree: Tree) -> set[PurePath]:
    """Find the Maildirs: folders that hold `cur`, or hidden ones such as `.Junk` with `new`."""
    return {
        folder.parent
        for folder in tree.folders
        if folder.name == "cur" or (folder.name == "new" and folder.parent.name[:1] == ".")
    }


def _maildir_label(maildir: PurePath, maildirs: set[PurePath]) -> str:
    """Return a Maildir's name, or `inbox` for the top one, which holds others such as `.Junk`."""
    name = maildir.name.lstrip(".")
    has_mailboxes = any(each.parent == maildir and each.name[:1] == "." for each in maildirs)
    return "inbox" if has_mailboxes or name.casefold() == "maildir" else name


def _commonest_kind(files: list[tuple[str, Opener]], holds: Callable[..., Holds]) -> Holds:
    counts = Counter(starmap(holds, files[:: ceil(len(files) / _FILES_SURVEYED)]))
    if 4 * counts["mailbox"] > counts["mail"]:  # an mbox with one mail looks like a mail
        return "mailbox"
    in_a_tie: tuple[Holds, ...] = ("data", "mail", "document")
    return max(in_a_tie, key=counts.__getitem__)


def _natural(entry: FolderItem) -> tuple[list[Any], str]:
    pieces = _NUMBER.split(entry.name.rpartition("/")[2].casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, entry.name


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")  # noqa: PTH123  # a Path for each of many small files is slow


def _raise(error: OSError) -> None:
    raise error
