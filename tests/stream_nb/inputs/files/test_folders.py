import shutil

import pytest

from stream_nb.errors import BadFile
from stream_nb.inputs.files.rows import BadRow
from tests.stream_nb.inputs.files.support import SEPARATOR, mail, read

TWO_MAILS = (SEPARATOR + mail("hi") + "\n") * 2
FASTTEXT = "__label__a one\n__label__b two\n"

# The files of a folder, and for each row its label, or the reason why there is none.
FOLDERS = {
    "mboxes in a subfolder": (
        {"Mail/Inbox.mbox": TWO_MAILS, "Mail/Spam.mbox": TWO_MAILS, "Settings/a.json": "{}"},
        ["side_file", "Inbox", "Inbox", "Spam", "Spam"],
    ),
    "mailboxes with indexes": (
        {"Inbox": TWO_MAILS, "Inbox.msf": "// index", "Inbox.sbd/Bills": "From -\n" + mail("hi")},
        ["Bills", "Inbox", "Inbox", "side_file"],
    ),
    "mailboxes as folders": (
        {"Junk.mbox/mbox": TWO_MAILS, "Junk.mbox/table_of_contents": "x"},
        ["Junk", "Junk", "side_file"],
    ),
    "single mails with From lines": (
        {"ham/1": SEPARATOR + mail("a"), "ham/2": mail("b"), "ham/cmds": "mv 1 2"},
        ["ham", "ham", "side_file"],
    ),
    "a Maildir": (
        {
            "cur/1:2,S": mail("a"),
            "cur/2:2,ST": mail("trashed"),
            "tmp/3": mail("unfinished"),
            ".Junk/cur/4:2,": SEPARATOR + mail("b"),
            ".Junk/dovecot.index": "x",
        },
        ["inbox", "deleted", "Junk"],
    ),
    "a Maildir for each class": (
        {"ham/cur/1": mail("a"), "spam/cur/2": mail("b"), "spam/new/3": mail("c")},
        ["ham", "spam", "spam"],
    ),
    "deleted mail": (
        {
            "Junk": "".join(
                f"{SEPARATOR}{flag}\n{mail('hi', 'X-Status: D')}\n"
                for flag in ("X-Mozilla-Status: 0001", "X-Mozilla-Status: 0009", "X-Status: AD")
            )
        },
        ["Junk", "deleted", "deleted"],
    ),
    "documents and what lies beside them": (
        {"a/1.txt": "hi", "a/2.txt": "", "a/3.png": b"\x89PNG", "b/4": "x", "urls.txt": "x\ny"},
        ["a", "empty", "side_file", "b", "side_file"],
    ),
    "a class called new": ({"new/1.txt": "hi", "old/2.txt": "hi"}, ["new", "old"]),
    "a document that looks like data": (
        {"a/1.txt": "hi", "a/2.txt": '{"key": 1}', "a/3.txt": "hi"},
        ["a", "a", "a"],
    ),
    "data and its side files": (
        {"part-0.csv": "text,label\nhi,a\n", "_SUCCESS": "", "_committed": "done"},
        ["side_file", "empty", "a"],
    ),
    "data files beside the classes": (
        {f"{label}/{n}.txt": "hi" for label in "ab" for n in (1, 2)}
        | {"index.csv": "file,label\n1.txt,a\n", "info.json": '{"body": "x", "category": "c"}'},
        ["a", "b", "a", "b", "side_file", "side_file"],
    ),
    "a folder of notes beside the data": (
        {"docs/notes.txt": "how it was made", "train.csv": "text,label\nhi,a\n"},
        ["side_file", "a"],
    ),
    "a job's marker that is JSON": (
        {"_committed_17": '{"added": ["part-0.csv"]}', "part-0.csv": "text,label\nhi,a\n"},
        ["side_file", "a"],
    ),
    "a class with a folder in it": (
        {"a/1.txt": "hi", "a/old/2.txt": "hi", "b/3.txt": "hi"},
        ["a", "old", "b"],
    ),
    "classes within a split": (
        {"train/a/1.txt": "hi", "train/b/2.txt": "hi", "train/urls.txt": "x"},
        ["a", "b", "side_file"],
    ),
    "documents indented with tabs": (
        {"a/1.txt": "\tone\n\ttwo\n\tthree\n", "b/2.txt": "\tfour\n\tfive\n\tsix\n"},
        ["a", "b"],
    ),
    "mailboxes with dots in their names": (
        {"INBOX": TWO_MAILS, "INBOX.Junk.2024.mbox": TWO_MAILS},
        ["INBOX", "INBOX", "INBOX.Junk", "INBOX.Junk"],
    ),
    "a Maildir copied without its empty folders": (
        {"cur/1": mail("a"), ".Junk/new/2": mail("b")},
        ["inbox", "Junk"],
    ),
    "data without a telling suffix": (
        {"dev.txt": FASTTEXT, "train": '{"text": "hi", "label": "c"}\n'},
        ["a", "b", "c"],
    ),
}


def outcomes(path, kind="examples", **options):
    rows = read(path, kind, **options)
    return [row.error.reason if isinstance(row, BadRow) else row.label for row in rows]


@pytest.mark.parametrize("case", FOLDERS)
def test_a_folder_and_its_archives_give_the_same(save, tmp_path, case):
    files, expected = FOLDERS[case]
    for name, data in files.items():
        save(f"export/{name}", data)
    assert outcomes(tmp_path / "export") == expected
    for form in ("gztar", "zip"):
        with_top = shutil.make_archive(tmp_path / "all", form, tmp_path, "export")
        flat = shutil.make_archive(tmp_path / "export", form, tmp_path / "export")
        assert outcomes(with_top) == outcomes(flat) == expected


@pytest.mark.parametrize(
    ("named", "label"), [("Maildir", "inbox"), ("Maildir/new", "inbox"), (".Junk", "Junk")]
)
def test_a_mailbox_has_its_label_however_it_is_named(save, tmp_path, named, label):
    for mailbox in ("Maildir", ".Junk"):
        save(f"{mailbox}/new/1", mail("hi"))
        (tmp_path / mailbox / "cur").mkdir()
    assert outcomes(tmp_path / named) == [label]


def test_without_classes_every_document_counts(save, tmp_path):
    save("1.txt", "hi")
    save("more/2.txt", "hi")
    assert outcomes(tmp_path, "messages") == [None, None]
    assert outcomes(tmp_path, label="x") == ["x", "x"]


def test_archives_nest_only_so_far(save, tmp_path):
    path = save("0/ham/1.txt", "hi").parent
    for depth in (1, 2, 3):
        path = shutil.make_archive(tmp_path / f"{depth}/in", "tar", tmp_path / f"{depth - 1}")
    assert outcomes(tmp_path / "2/in.tar") == ["ham"]
    with pytest.raises(BadFile, match="archives within archives"):
        read(path)
