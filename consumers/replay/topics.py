"""Building an `Evaluation` that replays the history in a pipeline's topics."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from consumers.brokers.base import Broker, BrokerError, Interrupted, OutOfRange
from consumers.replay import notes
from consumers.replay.origin import Origin, find_origin
from consumers.replay.published import Published
from consumers.replay.simulation import SimulatedLearner, TimeRange, simulate, start_positions
from consumers.replay.timeline import Playback, Timeline
from consumers.replay.truths import settle
from consumers.settings import Settings
from consumers.times import iso
from stream_nb.errors import SettingsError, StreamNBError
from stream_nb.evaluation.baseline import RiverModel
from stream_nb.evaluation.metrics import share
from stream_nb.evaluation.run import Answerer, Evaluation, changes_note, with_progress
from stream_nb.settings import ModelSettings

_NEVER_MS = 2**62
_COMPARED = ("keep_messages", "max_index_mb", "feedback_grace", "max_waiting", "forget_after")


class _Configuration(NamedTuple):
    name: str
    settings: Settings
    model: ModelSettings | None  # None to use the journal's settings, as they changed over time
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
    """Prepare a replay.

    `against` is (name, settings) of a model to compare with. Settings of None mean river's model.
    """
    period = TimeRange(since_ms or 0, _NEVER_MS if until_ms is None else until_ms)
    if period.since_ms >= period.until_ms:
        raise SettingsError("--since must be before --until")
    for topic in [settings.topics.messages] + [settings.topics.labels] * published:
        if not broker.starts(topic):
            raise StreamNBError(f"there is no topic {topic} at {settings.broker} to replay")
    try:
        with closing(Timeline()) as timeline:
            yield _recorded(broker, settings, period, against, published, timeline)
    except OutOfRange as error:
        raise StreamNBError(
            f"retention overtook the replay ({error}); use a later --since"
        ) from None
    except sqlite3.OperationalError as error:
        raise StreamNBError(f"cannot use replay's temporary files: {error}; set TMPDIR") from None


def _recorded(
    broker: Broker,
    settings: Settings,
    period: TimeRange,
    against: tuple[str, Settings | None] | None,
    as_published: bool,
    timeline: Timeline,
) -> Evaluation:
    topics, published = settings.topics, Published(timeline.db)
    origin = find_origin(broker, topics, period.since_ms)
    if origin.late:
        period = period._replace(since_ms=max(period.since_ms, origin.progress.clock_ms + 1))
    configurations, noted = _configurations(origin, settings, against)
    try:
        published.read(broker, topics.labels, period.since_ms)
    except BrokerError as error:
        if as_published or isinstance(error, Interrupted | OutOfRange):
            raise
        noted.append(f"Feedback was not checked against the published labels: {error}.")

    with ExitStack() as stack:
        learners = []
        for candidate, configuration in enumerate(configurations):
            learner = SimulatedLearner(
                candidate, configuration.settings, configuration.model, origin, timeline
            )
            learners.append(stack.enter_context(closing(learner)))
            if configuration.is_river:
                learner.teach_everything()
        starts = start_positions(origin, learners, period)
        noted += notes.on_retention(origin, topics, period, starts, as_published)
        simulate(origin, learners, timeline, period, starts)
        counts = settle(timeline, learners[0].ledger, published)
    if configurations[0].model is None:
        noted += notes.on_settings(origin, period)
    noted += notes.on_feedback(counts, timeline.size, comparing=against is not None)

    def playback(candidate: int) -> Playback:
        configuration = configurations[candidate]
        model = RiverModel() if configuration.is_river else origin.model(configuration.model)
        later_settings = [change.settings for change in origin.changes]
        return Playback(model, timeline.events(candidate), later_settings)

    candidates: list[tuple[str, Callable[[], Answerer]]] = [
        (configuration.name, partial(playback, candidate))
        for candidate, configuration in enumerate(configurations)
    ]
    if as_published:
        candidates[0] = "published", lambda: published
        noted += notes.on_published(counts, published.missing())
    since = iso(period.since_ms) if period.since_ms else None
    until = iso(period.until_ms) if period.until_ms < _NEVER_MS else None
    return Evaluation(
        title=f"{topics.messages}: replay from {since or 'the start'} to {until or 'the end'}",
        batches=lambda: with_progress(timeline.batches(), timeline.size),
        candidates=candidates,
        explainer=partial(playback, 0),
        notes=noted,
        notes_on=notes.on_untrained,
        facts={
            "since": since,
            "until": until,
            "feedback_share": share(counts.labelled, timeline.size),
            "contradicted_share": share(counts.contradicted, counts.published),
            "biased_sample": notes.is_biased(counts),
        },
    )


def _configurations(
    origin: Origin, settings: Settings, against: tuple[str, Settings | None] | None
) -> tuple[list[_Configuration], list[str]]:
    """Work out the configurations to compare, and notes on how they differ."""
    live = origin.latest_settings
    ours = live.changed(settings.model)
    configurations, noted = [_Configuration("ours", settings, None if ours == live else ours)], []
    if ours != live and origin.offset:
        noted.append(
            changes_note("Beside the journal's, this configuration", live.differences(ours))
        )
    if against is None:
        return configurations, noted
    name, other = against
    if other is None:
        return [*configurations, _Configuration(name, settings, ours, is_river=True)], noted
    theirs = live.changed(other.model)
    differences = ours.differences(theirs)
    for key in _COMPARED:
        if (old := getattr(settings.learner, key)) != (new := getattr(other.learner, key)):
            differences[key] = f"{old} -> {new}"
    noted.append(changes_note(name, differences))
    with_its_learner = settings.model_copy(update={"learner": other.learner})
    rival = _Configuration(name, with_its_learner, None if theirs == live else theirs)
    return [*configurations, rival], noted
