"""When to call the teacher: within the daily cap, with retries, and not while it is down."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Event

from consumers.brokers.base import Broker
from consumers.settings import Settings
from consumers.teacher.chat import Chat, Reply, Stopping
from consumers.teacher.settings import TeacherSettings
from consumers.teacher.usage import Usage, UsageLog
from stream_nb.errors import SettingsError, StreamNBError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15  # the pause before a retry doubles with each failure
_TRIAL_TEXT = "Thank you, that is very good."
_TRIAL_CLASSES = {"praise": "", "complaint": ""}


class Asker:
    """Asks the teacher about texts, and stops asking while the teacher is "away".

    When calls have failed for `teacher.max_wait` seconds, a `trial` call is made. If that fails
    too, the teacher is away, and gets only one trial call each `max_wait` until it answers.
    """

    def __init__(self, teacher: TeacherSettings) -> None:
        self._teacher, self._chat = teacher, Chat(teacher)
        self._is_away = self._has_started = False
        self._not_before = 0.0  # no call is made before this time, by `time.monotonic`

    @contextmanager
    def connected(self, broker: Broker, stop: Event) -> Iterator[None]:
        """Allow calls during a `with` block. Setting `stop` ends any wait, and the whole block."""
        self._stop = stop
        with (
            suppress(Stopping),
            UsageLog(broker, self._teacher) as self.usage,
            self._chat.connected(stop),
        ):
            yield

    def start(self) -> None:
        """Make a trial call, once. Raise if the server rejects the settings; warn if it is down."""
        if not self._has_started and (reply := self.trial()):
            if reply.settings_to_check:
                raise SettingsError(_failure(reply, self._teacher))
            if reply.problem:
                log.warning("%s", _failure(reply, self._teacher))
            self._not_before = time.monotonic() + (reply.retry_after_s or 0)
        self._has_started = True

    def trial(self) -> Reply | None:
        """Test the teacher with a fixed text, or return None if the day's calls are spent."""
        if not self.usage.reserve(1):
            return None
        [reply] = self._chat.ask([_TRIAL_TEXT], _TRIAL_CLASSES, self._teacher.max_wait)
        self.usage.add(Usage(tokens=reply.tokens))
        return reply

    def is_available(self) -> bool:
        return bool(self.usage.calls_left) and not (self._is_away and self._is_paused())

    def ask(
        self,
        texts: Collection[str],
        classes: Mapping[str, str],
        still_wanted: Callable[[list[str]], list[str]],
    ) -> dict[str, str | None]:
        """Return a label for each text that got a reply, or None if the reply was unusable.

        Just before each round of calls, `still_wanted` drops the texts that must not be sent.
        """
        labels: dict[str, str | None] = {}
        if not texts or not self.is_available() or (self._is_away and not self._is_up()):
            return labels
        waiting, at_once = list(texts), self._teacher.concurrency
        pause_s, last_answered = 0.0, time.monotonic()
        while waiting:
            deadline, now = last_answered + self._teacher.max_wait, time.monotonic()
            if self._stop.wait(min(max(self._not_before, now + pause_s), deadline) - now):
                raise Stopping
            if (left_s := deadline - time.monotonic()) <= 0:
                self._is_up()  # find out if the teacher is away, or fails only on these texts
                break
            some, waiting = still_wanted(waiting[:at_once]), waiting[at_once:]
            some = some[: self.usage.reserve(len(some))]
            replies, failed = self._chat.ask(some, classes, left_s), {}
            for text, reply in zip(some, replies, strict=True):
                if reply.retry_after_s is None:
                    labels[text], last_answered = reply.label, time.monotonic()
                else:
                    failed[text] = reply.retry_after_s
            self._report(replies)
            self._not_before = time.monotonic() + max(failed.values(), default=0)
            pause_s = min(2 * pause_s or _FIRST_PAUSE_S, _LONGEST_PAUSE_S) if failed else 0
            waiting += failed
        return labels

    def _is_paused(self) -> bool:
        return time.monotonic() < self._not_before

    def _is_up(self) -> bool:
        """Make a trial call, and record whether the teacher is unavailable ("away").

        Before the time set by the server's `Retry-After`, make no call and treat it as away.
        """
        reply = None if self._is_paused() else self.trial()
        was_away, self._is_away = self._is_away, not reply or reply.retry_after_s is not None
        if reply and self._is_away:
            pause_s = max(self._teacher.max_wait, reply.retry_after_s or 0)
            self._not_before = time.monotonic() + pause_s
        if self._is_away != was_away:
            state = "away, so messages go on without it" if self._is_away else "back"
            log.warning("the teacher is %s", state)
        return not self._is_away

    def _report(self, replies: list[Reply]) -> None:
        for problem in {reply.problem for reply in replies} - {""}:
            log.warning("a call to the teacher taught nothing: %s", problem)
        if tokens := sum(reply.tokens for reply in replies):
            self.usage.add(Usage(tokens=tokens))
        if replies and not self.usage.calls_left:
            log.warning("the day's calls are spent (teacher.calls_per_day), until midnight UTC")


def check_teacher(settings: Settings) -> tuple[bool, str]:
    """Make a trial call for `stream-nb check`. Return whether it worked, and a line to print."""
    teacher = settings.teacher
    try:
        asker = Asker(teacher)
        with settings.open_broker() as broker, asker.connected(broker, Event()):
            reply = asker.trial()
    except StreamNBError as error:
        return False, f"the teacher was not tried: {error}"
    if reply is None:
        return False, "the teacher was not tried, as the day's calls are spent"
    if reply.problem:
        return False, _failure(reply, teacher)
    return True, f"the teacher {teacher.model} at {teacher.url} answers"


def _failure(reply: Reply, teacher: TeacherSettings) -> str:
    words = f"the teacher {teacher.model} at {teacher.url} failed: {reply.problem}"
    words += f" ({reply.detail})" if reply.detail else ""
    return f"{words}. Check {reply.settings_to_check}" if reply.settings_to_check else words
