"""Calling the teacher: several calls at once, within the daily cap, with retries after failures."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from consumers.settings import Settings
from consumers.teacher.chat import Chat, Reply
from consumers.teacher.settings import TeacherSettings
from consumers.teacher.usage import Usage, UsageLog
from stream_nb.errors import SettingsError, StreamNBError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15
_TRIAL = "Thank you, that is very good.", {"praise": "", "complaint": ""}


class Stopping(Exception):
    """The process was told to stop while it waited, so its batch is left uncommitted."""


def trial(chat: Chat, usage: UsageLog) -> Reply | None:
    """Make one test call with a fixed text, or return None if the day's calls are spent."""
    if not usage.reserve(1):
        return None
    reply = chat.ask(*_TRIAL)
    usage.add(Usage(tokens=reply.tokens))
    return reply


def describe(reply: Reply, teacher: TeacherSettings) -> str:
    """Say what went wrong with a `trial`."""
    words = f"the teacher {teacher.model} at {teacher.url} failed: {reply.problem}"
    words += f" ({reply.detail})" if reply.detail else ""
    return f"{words}. Check {reply.suspect}" if reply.suspect else words


def check_teacher(settings: Settings) -> tuple[bool, str]:
    """Make a test call for `stream-nb check`. Return whether it worked, and a line to print."""
    teacher = settings.teacher
    try:
        with settings.open_broker() as broker, UsageLog(broker, teacher) as usage:
            reply = trial(Chat(teacher), usage)
    except StreamNBError as error:
        return False, f"the teacher was not tried: {error}"
    if reply is None:
        return False, "the teacher was not tried, as the day's calls are spent"
    if reply.problem:
        return False, describe(reply, teacher)
    return True, f"the teacher {teacher.model} at {teacher.url} answers"


class Asker:
    """Asks the teacher about texts, and stops asking while the teacher is away (not responding).

    After `max_wait` with no answer, a `trial` call is made. If that fails too, the teacher is away,
    and gets only one trial call each `max_wait` until it answers.
    """

    def __init__(self, teacher: TeacherSettings) -> None:
        self._teacher, self._chat = teacher, Chat(teacher)
        self._is_away = self._has_started = False
        self._not_before = 0.0  # the end of a pause that the server asked for, or of being away

    def start(self, usage: UsageLog) -> None:
        """Make a test call. Raise if the server rejects the settings; only warn if it is down."""
        if not self._has_started and (reply := trial(self._chat, usage)):
            if reply.suspect:
                raise SettingsError(describe(reply, self._teacher))
            if reply.problem:
                log.warning("%s", describe(reply, self._teacher))
            self._not_before = time.monotonic() + (reply.retry_after_s or 0)
        self._has_started = True

    def is_available(self, usage: UsageLog) -> bool:
        return bool(usage.calls_left) and not (self._is_away and self._is_paused())

    def ask(
        self,
        texts: Collection[str],
        classes: Mapping[str, str],
        usage: UsageLog,
        still_wanted: Callable[[list[str]], list[str]],
        stop: Event,
    ) -> dict[str, str | None]:
        """Return a label for each text that got a reply, or None if the reply was unusable."""
        labels: dict[str, str | None] = {}
        if not texts or not self.is_available(usage) or (self._is_away and not self._try(usage)):
            return labels
        waiting, pause_s, heard = list(texts), 0.0, time.monotonic()
        with ThreadPoolExecutor(at_once := self._teacher.concurrency) as threads:
            while waiting:
                deadline, now = heard + self._teacher.max_wait, time.monotonic()
                if stop.wait(min(max(self._not_before, now + pause_s), deadline) - now):
                    raise Stopping
                if time.monotonic() >= deadline:
                    self._try(usage)  # find out if the teacher is away, or fails only on these
                    break
                some, waiting = still_wanted(waiting[:at_once]), waiting[at_once:]
                some = some[: usage.reserve(len(some))]
                replies = list(threads.map(partial(self._chat.ask, classes=classes), some))
                failed = {}
                for text, reply in zip(some, replies, strict=True):
                    if reply.retry_after_s is None:
                        labels[text], heard = reply.label, time.monotonic()
                    else:
                        failed[text] = reply.retry_after_s
                self._report(replies, usage)
                self._not_before = time.monotonic() + max(failed.values(), default=0)
                pause_s = min(2 * pause_s or _FIRST_PAUSE_S, _LONGEST_PAUSE_S) if failed else 0
                waiting += failed
        return labels

    def _is_paused(self) -> bool:
        return time.monotonic() < self._not_before

    def _try(self, usage: UsageLog) -> bool:
        """Tell whether the teacher answers a test call. It is away during a pause it asked for."""
        reply = None if self._is_paused() else trial(self._chat, usage)
        was_away, self._is_away = self._is_away, not reply or reply.retry_after_s is not None
        if reply and self._is_away:
            pause_s = max(self._teacher.max_wait, reply.retry_after_s or 0)
            self._not_before = time.monotonic() + pause_s
        if self._is_away != was_away:
            state = "away, so messages go on without it" if self._is_away else "back"
            log.warning("the teacher is %s", state)
        return not self._is_away

    def _report(self, replies: list[Reply], usage: UsageLog) -> None:
        for problem in {reply.problem for reply in replies} - {""}:
            log.warning("a call to the teacher taught nothing: %s", problem)
        if tokens := sum(reply.tokens for reply in replies):
            usage.add(Usage(tokens=tokens))
        if replies and not usage.calls_left:
            log.warning("the day's calls are spent (teacher.calls_per_day), until midnight UTC")
