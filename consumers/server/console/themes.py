"""Finds themes in `ConsoleCache`: groups of recent messages that no class seems to cover."""

import time
from dataclasses import replace
from threading import Lock

from consumers.review.themes import MAX_EXAMPLES, Theme, find_themes
from consumers.server.console.cache import ConsoleCache

_FEWEST = 3  # a theme is no longer offered once fewer of its messages need a label
_BUSY_SHARE = 0.02  # automatic searches for themes take at most this share of the server's time


class ThemeFinder:
    """Finds themes, one search at a time, and remembers the last, since a search takes seconds."""

    def __init__(self, cache: ConsoleCache) -> None:
        self._cache, self._finding = cache, Lock()
        self._found: list[tuple[Theme, list[int]]] = []  # each with its messages' text hashes
        self._found_at = self._due = 0.0

    def latest(self) -> list[Theme]:
        """Find the themes now. Requests that come during a search share its result."""
        asked_at = time.monotonic()
        self._cache.require_messages()
        with self._finding:
            if self._found_at <= asked_at:
                self._find()
            return [theme for theme, _ in self._found]

    def offered(self) -> list[tuple[list[str], list[int]]]:
        """Return each theme's words, and the text hashes of its messages that need a label."""
        cache = self._cache
        if cache.is_loaded and time.monotonic() > self._due and self._finding.acquire(False):
            try:
                cache.follow(messages=True)
                self._find()
            finally:
                self._finding.release()
        left = [(theme.words, cache.messages(keys)) for theme, keys in self._found]
        return [
            (words, [message.text_hash for message in messages])
            for words, messages in left
            if len(messages) >= _FEWEST
        ]

    def _find(self) -> None:
        began = time.thread_time()
        pool = {str(message.text_hash): message for message in self._cache.pool()}
        texts = [(key, message.content) for key, message in pool.items()]
        self._found = [
            (replace(theme, ids=[pool[key].id for key in theme.ids]), list(map(int, theme.ids)))
            for theme in find_themes(self._cache.examples.sample(MAX_EXAMPLES), texts)
        ]
        self._found_at = time.monotonic()
        self._due = self._found_at + (time.thread_time() - began) / _BUSY_SHARE
