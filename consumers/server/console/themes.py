"""The themes that Review offers, found among the messages and examples that the console holds."""

import time
from threading import Lock

from consumers.review.themes import MAX_EXAMPLES, Theme, find_themes
from consumers.server.console.cache import ConsoleCache

_FEWEST = 3  # a theme is no longer offered once fewer of its messages are left
_BUSY_SHARE = 0.02  # finding themes takes at most this fraction of the time


class OfferedThemes:
    """Remembers the last themes found, since finding them can take seconds."""

    def __init__(self, cache: ConsoleCache) -> None:
        self._cache, self._finding = cache, Lock()
        self._found: list[Theme] = []  # with fingerprints as their ids
        self._due = 0.0

    def current(self) -> list[tuple[list[str], list[int]]]:
        """Return each theme's words, and the fingerprints of its messages that need a label."""
        cache = self._cache
        if cache.is_loaded and time.monotonic() > self._due and self._finding.acquire(False):
            try:
                self._find()
            finally:
                self._finding.release()
        left = [(theme.words, cache.messages(map(int, theme.ids))) for theme in self._found]
        return [
            (words, [message.fingerprint for message in messages])
            for words, messages in left
            if len(messages) >= _FEWEST
        ]

    def _find(self) -> None:
        self._cache.follow(messages=True)
        began = time.thread_time()
        messages = [(str(m.fingerprint), m.content) for m in self._cache.pool()]
        self._found = find_themes(self._cache.examples.spread(MAX_EXAMPLES), messages)
        self._due = time.monotonic() + (time.thread_time() - began) / _BUSY_SHARE
