"""A learner that writes to a tape instead of the journal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from consumers import journal
from consumers.brokers.base import Record
from consumers.journal import Change, Example
from consumers.journal.state import Steps
from consumers.learner.decisions import Decisions
from consumers.learner.store import Cache, Ledger
from consumers.records import Messages
from consumers.replay.origin import Origin
from consumers.replay.tape import REFIT, SWITCH, Tape
from consumers.settings import Settings
from stream_nb.content import Content
from stream_nb.core.steps import LEARN
from stream_nb.labels import Label
from stream_nb.settings import ModelSettings


class Understudy:
    def __init__(
        self, side: int, settings: Settings, model: ModelSettings | None, origin: Origin, tape: Tape
    ) -> None:
        """With no `model` settings it follows the journal's, as they changed."""
        self.side, self.settings, self.cache = side, settings, Cache()
        self.recording = True
        self._tape, self._follows, self._model = tape, model is None, model or origin.settings
        self._history = partial(journal.changes_since, origin.broker, origin.topic)
        self._origin_ms = origin.progress.clock_ms
        self.ledger, self._forgotten = Ledger(self.cache.db), Ledger(tape.db)
        for entries in origin.entries():
            for _, body in entries:
                if isinstance(body, Change):
                    self.ledger.write(body)
        self.decisions = self._new_decisions()

    def see_messages(self, records: Sequence[Record], read: Messages) -> None:
        self.decisions.see_messages(records, read)
        self._record()

    def see_feedback(self, records: Sequence[Record]) -> None:
        self._follow(self.decisions.see_feedback(records))

    def tidy(self) -> None:
        self._follow(self.decisions.tidy())

    def switch(self, model: ModelSettings) -> None:
        if not self._follows:
            return
        recount, self._model = not self._model.counts_alike(model), model
        self.cache.bookmark.clock_ms = self.decisions.clock_ms
        self.decisions = self._new_decisions()
        if self.recording:
            self._add_step(SWITCH)
            if recount:
                self.teach_everything()

    def teach_everything(self) -> None:
        """Record the examples in force, for a model that starts with none."""
        for row in self.ledger.learned():
            assert row.example.learned
            self._add_step(LEARN, *row.example.learned)

    def final_examples(self, id: str) -> dict[str, Example]:
        """Those with a label and a text, by source. Forgetting does not make a label untrue."""
        examples = self.ledger.of(id)
        if any(example.label is None for example in examples.values()):
            for source, forgotten in self._forgotten.of(id).items():
                if examples.get(source) == forgotten._replace(label=None):
                    examples[source] = forgotten
        return {source: example for source, example in examples.items() if example.learned}

    def close(self) -> None:
        self.cache.close()

    def _new_decisions(self) -> Decisions:
        counts: dict[Label, int] = Counter(str(row.example.label) for row in self.ledger.learned())
        decisions = Decisions(self.settings, self.cache, self._model, counts, self._history)
        decisions.journalled_clock_ms = self._origin_ms
        return decisions

    def _follow(self, pauses: Iterable[None]) -> None:
        for _ in pauses:
            self._record()
        self._record()

    def _record(self) -> None:
        steps = Steps()
        for change in self.decisions.take()[0]:
            steps.add_change(change)
            if self.side == 0 and _forgets(change):
                self._forgotten.write(change._replace(after=change.before))
        if self.decisions.rolled_back:
            steps.add(REFIT, "")
            self.decisions.rolled_back = False
        if self.recording and steps.actions:
            self._tape.add_steps(self.side, steps)

    def _add_step(self, action: int, content: Content = "", label: str | None = None) -> None:
        steps = Steps()
        steps.add(action, content, label)
        self._tape.add_steps(self.side, steps)


def _forgets(change: Change) -> bool:
    """Unlike a retraction, forgetting leaves all but the label as it was."""
    _, _, before, after = change
    return bool(before and after and after.label is None and after[1:] == before[1:])
