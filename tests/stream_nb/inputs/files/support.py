from stream_nb.content import text_of
from stream_nb.inputs.files.formats import read_files
from stream_nb.inputs.files.rows import BadRow
from stream_nb.inputs.settings import FileOptions

SEPARATOR = "From a@example.org Fri Mar  1 10:00:00 2024\n"


def mail(subject, body="body"):
    return f"From: a@example.org\nSubject: {subject}\n\n{body}\n"


def read(path, kind="examples", **options):
    return list(read_files([path], FileOptions(**options), kind))


def summary(rows):
    """Text and label for a row; line and reason for a bad one."""
    return [
        (row.line, row.error.reason)
        if isinstance(row, BadRow)
        else (text_of(row.content), row.label)
        for row in rows
    ]
