"""Commands for looking after the labels that have been learned. docs/labels.md describes them.

A command that changes labels puts a request on the feedback topic, and the learner carries it out
after the feedback that came before it.
"""

from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from consumers.cli.options import command
from stream_nb import terminal
from stream_nb.errors import SettingsError, StreamNBError

if TYPE_CHECKING:
    from consumers.brokers.base import Broker
    from consumers.controls import Control
    from consumers.journal import Kept
    from consumers.settings import Settings

Yes = Annotated[bool, Option("--yes", help="Do it. Without this, only say what would be lost.")]


@command()
def examples(
    settings: Settings,
    label: Annotated[str | None, Option(help="Only those of this class.")] = None,
    by: Annotated[str | None, Option(help="Only those whose label this labeller gave.")] = None,
) -> None:
    """Print the examples in force, as `send feedback` takes them."""
    from consumers.journal import current_ledger
    from consumers.journal.ledger import LEARNED
    from consumers.times import now_ms
    from stream_nb.labels import fold_label

    def is_wanted(kept: Kept) -> bool:
        pairs = (label, kept.example.label), (by, kept.example.vote.by or "")
        return all(wanted is None or fold_label(wanted) == fold_label(its) for wanted, its in pairs)

    with (
        settings.open_broker() as broker,
        current_ledger(broker, settings.topics.journal) as ledger,
    ):
        for batch in batched(filter(is_wanted, ledger.all(LEARNED)), 200):
            terminal.print_json_lines(kept.as_feedback(now_ms()) for kept in batch)


@command()
def rollback(
    settings: Settings,
    to: Annotated[
        str | None, Option(help="A model version, an ISO 8601 time, or 2h for ago.")
    ] = None,
    by: Annotated[str | None, Option(help="A labeller, all of whose feedback is undone.")] = None,
) -> None:
    """Undo feedback since a version or time, or by one labeller."""
    from consumers import journal
    from consumers.controls import Rollback, RollbackLabeller
    from consumers.learner.curation import without_labeller
    from consumers.times import moment

    if (to is None) == (by is None):
        raise SettingsError("give either --to VERSION_OR_TIME or --by NAME")
    topic = settings.topics.journal
    with settings.open_broker() as broker:
        current = _version(broker, settings)
        if to is None:
            with journal.current_ledger(broker, topic) as ledger:
                count = sum(1 for _ in without_labeller(ledger, str(by)))
            if not count and _has_read_all(broker, settings):
                raise StreamNBError(f"no feedback is by {by!r}")
            _ask(broker, settings, _checked(RollbackLabeller, by=by))
            examples = terminal.counted(count, "example")
            asked = f"undo the feedback by {by!r}, which is on {examples} so far"
        else:
            if to.isascii() and to.isdigit():
                version = int(to)
            else:
                version = journal.entry_before(broker, topic, moment(to)).version
            if version > current:
                raise StreamNBError(f"there is no version {version}: the model is at {current}")
            if version < (oldest := journal.oldest_version(broker, topic)):
                raise StreamNBError(
                    f"the history before version {oldest} has been given up "
                    "by compact, erase or restore"
                )
            journal_id = journal.identity(broker, topic)
            _ask(broker, settings, Rollback(version=version, journal_id=journal_id))
            asked = f"restore the examples of version {version}"
    terminal.note(f"asked the learner to {asked}; to undo that, roll back to {current}")


@command()
def relabel(
    settings: Settings,
    old: Annotated[str, Argument(help="A class.")],
    new: Annotated[str | None, Argument(help="Its new name, or a class to merge it into.")] = None,
    drop: Annotated[bool, Option("--drop", help="Retract its examples instead.")] = False,
) -> None:
    """Rename a class, merge it into another, or drop it. This applies to later feedback too."""
    from consumers.controls import Relabel
    from consumers.journal.follower import current_state
    from stream_nb.labels import class_for, fold_label

    if (new is not None) == drop:
        raise SettingsError("give either the new name or --drop")
    request = _checked(Relabel, old=old, new=new)
    with settings.open_broker() as broker:
        current, model = _version(broker, settings), current_state(broker, settings.topics).model
        counts = {fold_label(label): count for label, count in model.class_counts.items()}
        meant = new and class_for(new, model.settings, model.classes)
        count = counts.get(fold_label(old), 0)
        if meant and fold_label(meant) == fold_label(old):
            asked = f"learn later feedback for {old!r} under that name"
        elif not count and _has_read_all(broker, settings):
            raise StreamNBError(f"there is no class {old!r}; the classes are {model.classes}")
        elif meant:
            verb = "merge them into" if fold_label(meant) in counts else "call them"
            asked = f"take the {terminal.counted(count, 'example')} of {old!r} and {verb} {meant!r}"
        else:
            asked = f"retract the {terminal.counted(count, 'example')} of {old!r}"
        _ask(broker, settings, request)
    terminal.note(f"asked the learner to {asked}; to undo that, roll back to {current}")


@command()
def erase(
    settings: Settings,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The ids of the messages.")],
    yes: Yes = False,
) -> None:
    """Remove messages from everything that stream-nb keeps, for good."""
    from consumers import journal
    from consumers.brokers.base import BrokerError
    from consumers.controls import Erase
    from consumers.learner.retention import topics_with_text

    ids = list(dict.fromkeys(id.strip() for id in ids))
    request = _checked(Erase, hashes=list(map(journal.id_hash, ids)))
    with settings.open_broker() as broker:
        current = _version(broker, settings)
        with journal.current_ledger(broker, settings.topics.journal) as ledger:
            known, size = sum(bool(ledger.of(id)) for id in ids), ledger.base_size()
            final = ledger.count("label IS NULL AND text NOT NULL")
        try:
            broker.housekeeping.require_room(2 * size, to_scrub=True)
        except BrokerError as error:
            raise StreamNBError(
                f"erasing rewrites the broker's file, and {error}. Make room, as with `compact`"
            ) from None
        oldest = journal.oldest_version(broker, settings.topics.journal)
        terminal.note(
            f"erasing {len(ids):,} ids, of which {known:,} have been labelled, also gives up the "
            f"journal's history: versions {oldest:,} to {current:,} can no longer be restored, "
            f"nor can the {final:,} examples that are retracted or forgotten"
        )
        if not broker.housekeeping.erases_records:
            held = ", ".join(filter(broker.starts, topics_with_text(broker, settings)))
            terminal.note(
                f"Kafka keeps any copies until they expire: in {held}, and in any other topic that "
                "scorers have routed to"
            )
        _ask_if(yes, broker, settings, request)


@command()
def compact(
    settings: Settings,
    keep: Annotated[str, Option(help="How much history to keep, such as 30d; 0 for none.")],
    yes: Yes = False,
    drop_reader: Annotated[
        str | None, Option(metavar="NAME", help="Stop keeping records for a reader that has gone.")
    ] = None,
) -> None:
    """Give up older history, to free space in the broker."""
    from consumers import journal
    from consumers.controls import Compact
    from consumers.learner.retention import trims, why_kept
    from consumers.times import ago, iso

    before_ms, topic = ago(keep), settings.topics.journal
    with settings.open_broker() as broker:
        _version(broker, settings)
        kept = journal.entry_before(broker, topic, before_ms).version
        lost = [f"{max(0, kept - 1 - journal.oldest_version(broker, topic)):,} journal entries"]
        request = Compact(before_ms=before_ms, drop_reader=drop_reader)
        planned = trims(broker, settings, request)
        lost += [f"{terminal.counted(trim.deleted, 'record')} of {trim.topic}" for trim in planned]
        terminal.note(
            f"compacting gives up what is from before {iso(before_ms)}: {', '.join(lost)}. "
            "The examples in force all stay, but a retraction from then can no longer be undone"
        )
        for trim in (trim for trim in planned if trim.unread):
            terminal.note(why_kept(trim))
        request.offsets = {trim.topic: trim.offset for trim in planned}
        _ask_if(yes, broker, settings, request)


@command()
def backup(settings: Settings, file: Annotated[Path, Argument(help="The file to write.")]) -> None:
    """Save the settings, examples, votes, renamings and erasures. Safe while running."""
    from consumers.journal.backup import back_up

    with settings.open_broker() as broker:
        version = back_up(broker, settings.topics.journal, file)
    terminal.note(f"wrote version {version:,} of {settings.topics.journal} to {file}")


@command()
def restore(
    settings: Settings, file: Annotated[Path, Argument(help="A file that `backup` wrote.")]
) -> None:
    """Restore a backup under a topic prefix that has no model yet."""
    from consumers.journal.backup import restore

    with settings.open_broker() as broker:
        count = restore(broker, settings, file)
    terminal.note(f"restored {terminal.counted(count, 'example')} to {settings.topics.journal}")


def _version(broker: Broker, settings: Settings) -> int:
    from consumers import journal

    if journal.identity(broker, settings.topics.journal) is None:
        raise StreamNBError(f"{settings.topics.journal} holds no model yet")
    return journal.entry_before(broker, settings.topics.journal).version


def _has_read_all(broker: Broker, settings: Settings) -> bool:
    """Tell whether the learner has read all feedback, and so knows every class and labeller."""
    from consumers import journal
    from consumers.brokers.ranges import reached

    topic = settings.topics.feedback
    progress = journal.last_progress(broker, settings.topics.journal)
    return reached(journal.feedback_read(broker, topic, progress), broker.ends(topic))


def _checked(kind: type[Control], **fields: object) -> Control:
    from pydantic import ValidationError

    from stream_nb.settings import describe

    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise SettingsError(describe(error)) from None


def _ask(broker: Broker, settings: Settings, control: Control) -> None:
    from consumers.controls import request

    broker.ensure_topics(settings.topics.specs("feedback"))
    with closing(broker.writer()) as writer:
        writer.commit([request(settings.topics.feedback, control)])


def _ask_if(yes: bool, broker: Broker, settings: Settings, control: Control) -> None:
    if not yes:
        raise StreamNBError("nothing has been changed; give --yes to go ahead")
    _ask(broker, settings, control)
    terminal.note(
        f"asked the learner to {control.command}; it is done once `status` shows no feedback lag"
    )
