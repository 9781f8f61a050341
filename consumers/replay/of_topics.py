"""The topics' history as an evaluation."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from consumers.brokers.base import Broker, BrokerError, Interrupted, OutOfRange
from consumers.replay import notes
from consumers.replay.origin import Origin, find_origin
from consumers.replay.player import Player
from consumers.replay.published import Published
from consumers.replay.recording import Span, record, start_positions
from consumers.replay.tape import Tape
from consumers.replay.truths import settle
from consumers.replay.understudy import Understudy
from consumers.settings import Settings
from consumers.times import iso
from stream_nb.errors import SettingsError, StreamNBError
from stream_nb.evaluation.baseline import RiverModel
from stream_nb.evaluation.metrics import share
from stream_nb.evaluation.run import Candidate, Evaluation, changes_note, with_progress
from stream_nb.settings import ModelSettings

_NEVER_MS = 2**62
_COMPARED = ("keep_messages", "max_index_mb", "feedback_grace", "max_waiting", "forget_after")


class _Entrant(NamedTuple):
    name: str
    settings: Settings
    model: ModelSettings | None  # None to follow the journal's
    is_river: bool = False


@contextmanager
def evaluation_of_topics(
    broker: Broker,
    settings: Settings,
    since_ms: int | None = None,
    until_ms: int | None = None,
    against: tuple[str, Settings | None] | None = None,
    published: bool = False,
) -> Iterator[Evaluation]:
    """`against` has a name, and a configuration or None for river."""
    span = Span(since_ms or 0, _NEVER_MS if until_ms is None else until_ms)
    if span.since_ms >= span.until_ms:
        raise SettingsError("--since must be before --until")
    for topic in [settings.topics.messages] + [settings.topics.labels] * published:
        if not broker.starts(topic):
            raise StreamNBError(f"there is no topic {topic} at {settings.broker} to replay")
    try:
        with closing(Tape()) as tape:
            yield _recorded(broker, settings, span, against, published, tape)
    except OutOfRange as error:
        raise StreamNBError(
            f"retention overtook the replay ({error}); use a later --since"
        ) from None
    except sqlite3.OperationalError as error:
        raise StreamNBError(f"cannot use replay's temporary files: {error}; set TMPDIR") from None


def _recorded(
    broker: Broker,
    settings: Settings,
    span: Span,
    against: tuple[str, Settings | None] | None,
    as_published: bool,
    tape: Tape,
) -> Evaluation:
    topics, published = settings.topics, Published(tape.db)
    origin = find_origin(broker, topics, span.since_ms)
    if origin.late:
        span = span._replace(since_ms=max(span.since_ms, origin.progress.clock_ms + 1))
    entrants, said = _entrants(origin, settings, against)
    try:
        published.read(broker, topics.labels, span.since_ms)
    except BrokerError as error:
        if as_published or isinstance(error, Interrupted | OutOfRange):
            raise
        said.append(f"Feedback was not checked against the published labels: {error}.")

    with ExitStack() as stack:
        learners = []
        for side, entrant in enumerate(entrants):
            learner = Understudy(side, entrant.settings, entrant.model, origin, tape)
            learners.append(stack.enter_context(closing(learner)))
            if entrant.is_river:
                learner.teach_everything()
        starts = start_positions(origin, learners, span)
        said += notes.on_retention(origin, topics, span, starts, as_published)
        record(origin, learners, tape, span, starts)
        census = settle(tape, learners[0].final_examples, published)
    if entrants[0].model is None:
        said += notes.on_settings(origin, span)
    said += notes.on_feedback(census, tape.size, comparing=against is not None)

    def player(side: int) -> Player:
        model = RiverModel() if entrants[side].is_river else origin.model(entrants[side].model)
        return Player(model, tape.steps(side), [switch.settings for switch in origin.switches])

    candidates: list[tuple[str, Callable[[], Candidate]]] = [
        (entrant.name, partial(player, side)) for side, entrant in enumerate(entrants)
    ]
    if as_published:
        candidates[0] = "published", lambda: published
        said += notes.on_published(census, published.missing())
    since = iso(span.since_ms) if span.since_ms else None
    until = iso(span.until_ms) if span.until_ms < _NEVER_MS else None
    return Evaluation(
        title=f"{topics.messages}: replay from {since or 'the start'} to {until or 'the end'}",
        batches=lambda: with_progress(tape.batches(), tape.size),
        candidates=candidates,
        explainer=partial(player, 0),
        notes=said,
        facts={
            "since": since,
            "until": until,
            "feedback_share": share(census.labelled, tape.size),
            "contradicted_share": share(census.contradicted, census.published),
            "biased_sample": notes.is_biased(census),
        },
    )


def _entrants(
    origin: Origin, settings: Settings, against: tuple[str, Settings | None] | None
) -> tuple[list[_Entrant], list[str]]:
    """Each configuration as a learner would take it today, with notes on how they differ."""
    live = origin.latest_settings
    ours = live.changed(settings.model)
    entrants, said = [_Entrant("ours", settings, None if ours == live else ours)], []
    if ours != live and origin.offset:
        said.append(
            changes_note("Beside the journal's, this configuration", live.differences(ours))
        )
    if against is None:
        return entrants, said
    name, other = against
    if other is None:
        return [*entrants, _Entrant(name, settings, ours, is_river=True)], said
    theirs = live.changed(other.model)
    differences = ours.differences(theirs)
    for key in _COMPARED:
        if (old := getattr(settings.learner, key)) != (new := getattr(other.learner, key)):
            differences[key] = f"{old} -> {new}"
    said.append(changes_note(name, differences))
    with_its_learner = settings.model_copy(update={"learner": other.learner})
    return [*entrants, _Entrant(name, with_its_learner, None if theirs == live else theirs)], said
