"""Examples kept in a temporary file, so that even standard input can be gone through again."""

from collections.abc import Iterable, Iterator
from typing import IO

import orjson

from stream_nb.content import Document
from stream_nb.evaluation.contest import Batch


class Spool:
    def __init__(self, batches: Iterable[Batch], file: IO[bytes]) -> None:
        self._file, self.size = file, 0
        for batch in batches:
            file.write(orjson.dumps(batch, list) + b"\n")
            self.size += len(batch.contents)

    def __iter__(self) -> Iterator[Batch]:
        at = 0  # our own, since several passes may be under way
        while True:
            self._file.seek(at)
            if not (line := self._file.readline()):
                return
            at += len(line)
            contents, *columns = orjson.loads(line)
            yield Batch([c if type(c) is str else Document(*c) for c in contents], *columns)
