"""How threads share a model, and how a large batch is shared among threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock, RLock, Thread

from stream_nb.content import Content, text_of

_MAX_THREADS = 8  # more threads would only queue for the GIL, which they need to encode texts
_CHARS_PER_THREAD = 32_000  # less text than this is not worth starting a thread for
_CHARS_PER_PART = 256_000  # a batch is scored in parts this small, to fit the processor's cache


class Access:
    """A readers-writer lock that costs single-message calls no more than a plain lock would.

    Everything is done under `lock`, except scoring a batch, which takes it only to register as
    a reader. A writer takes the lock, which keeps new readers out, and waits for current ones.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        self.readers: set[Lock] = set()  # a lock per reader, which it holds until it has finished

    @contextmanager
    def reading(self, prepare: Callable[[], None]) -> Iterator[None]:
        """Register as a reader. `prepare` runs first, under the lock, and may change the model."""
        reader = Lock()
        with reader:
            try:
                with self.lock:
                    prepare()
                    self.readers.add(reader)
                yield
            finally:
                self.readers.discard(reader)

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.lock:
            self.await_readers()
            yield

    def await_readers(self) -> None:
        for reader in self.readers.copy():
            with reader:
                pass


def in_parts(work: Callable[[slice], None], contents: Sequence[Content]) -> None:
    """Call `work` for each part of a batch, on as many threads as are worth starting.

    This starts its own threads because `ThreadPoolExecutor` is slower on batches of a thousand
    messages, and refuses work once the program's main thread has ended.
    """
    some = contents[:: len(contents) // 16 + 1]
    lengths = [len(text_of(one)) if isinstance(one, Content) else 0 for one in some]
    chars = (sum(lengths) // max(len(some), 1) + 16) * len(contents)
    threads = min(chars // _CHARS_PER_THREAD, _MAX_THREADS)
    threads = min(threads, os.process_cpu_count() or 1) if threads > 1 else 1
    count = max(chars // _CHARS_PER_PART + 1, 4 * threads if threads > 1 else 1)
    size = len(contents) // count + 1
    parts = iter([slice(start, start + size) for start in range(0, len(contents), size)])
    errors: list[BaseException] = []

    def take_parts() -> None:
        try:
            for part in parts:
                if not errors:
                    work(part)
        except BaseException as error:
            errors.append(error)

    helpers = [Thread(target=take_parts) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    take_parts()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
