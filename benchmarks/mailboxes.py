"""Many users behind one spamd: what one user's reports do to their own mail and to others'."""

import json
import re
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from email import message_from_bytes
from email.utils import parseaddr
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import STREAM_NB, mail_files, table
from benchmarks.mail import CONFIG

# What a user reports: a title, the mails' true label, and the endings of their From addresses.
SENDERS = [
    ("CNET's and Lockergnome's newsletters", "ham", ("@newsletter.online.com", "@lockergnome.com")),
    ("A feed reader's digests", "ham", ("rssfeeds@spamassassin.taint.org",)),
    ("use Perl's daily headlines", "ham", ("pudge@perl.org",)),
    ("One member of a discussion list", "ham", ("tomwhore@slack.net",)),
    ("An insurance advertiser", "spam", ("@insurancemail.net", "@insiq.us")),
]
OPPOSITE = {"ham": "spam", "spam": "ham"}


class Mail(NamedTuple):
    path: Path
    label: str
    raw: bytes
    address: str
    list_id: str


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        paths = mail_files(data, folder)
        mails = list(map(read, paths))
        bulk = [
            [m for m in mails if m.label == of and m.address.endswith(ends)]
            for _, of, ends in SENDERS
        ]
        others = sorted(set(mails).difference(*bulk), key=lambda mail: int(mail.path.stem))
        with serving(others[::2]) as spamd:
            table(
                "One user reports a sender's first mails. Of the next ones, those junked:",
                ["Sender", "Reported", "Next", "Before", "For that user", "For another", "Undone"],
                newsletters(spamd, bulk),
            )
            table(
                "Mails whose verdict one user's reports change",
                ["Reported", "Then judged", "Mails", "For that user", "For another"],
                side_effects(spamd, others[1::2], bulk[0]),
            )
        table(
            "Every other mail is learned, and the rest judged",
            ["Learned through", "Judged for", "Good mail blocked", "Spam let through"],
            corpus(mails[::2], mails[1::2]),
        )


def newsletters(spamd, bulk):
    for (title, label, _), mails in zip(SENDERS, bulk, strict=True):
        later = mails[40:90]
        before = sum(spamd.junked("reporter", later))
        for count in 40, 3, 1:
            spamd.tell("reporter", OPPOSITE[label], mails[40 - count : 40])
            junked = [sum(spamd.junked(user, later)) for user in ("reporter", "other")]
            spamd.roll_back("reporter")
            undone = sum(spamd.junked("reporter", later))
            yield title, f"{count} as {OPPOSITE[label]}", len(later), before, *junked, undone


def side_effects(spamd, mails, newsletters):
    def changed(label, reported, judged):
        before = spamd.junked("reporter", judged)
        spamd.tell("reporter", label, reported)
        after = [spamd.junked(user, judged) for user in ("reporter", "other")]
        spamd.roll_back("reporter")
        return len(judged), *(sum(map(bool.__ne__, before, verdicts)) for verdicts in after)

    ham, spam = ([mail for mail in mails if mail.label == label] for label in ("ham", "spam"))
    for title, is_there in [
        ("from hotmail.com", lambda mail: mail.address.endswith("@hotmail.com")),
        ("from yahoo.com", lambda mail: mail.address.endswith("@yahoo.com")),
        ("through the ILUG list", lambda mail: "ilug.linux.ie" in mail.list_id),
    ]:
        for count in 1, 3, 20:
            reported, good = [*filter(is_there, spam)][:count], [*filter(is_there, ham)]
            yield (
                f"{len(reported)} spam {title}",
                "Good mail from there",
                *changed("spam", reported, good),
            )
    forged = [with_from(mail, "subscriptions@lockergnome.com") for mail in spam]
    yield "40 newsletters as ham", "Spam with their From", *changed("ham", newsletters[:40], forged)


def corpus(learned, judged):
    def errors(spamd, user):
        wrong = [
            m.label
            for m, junked in zip(judged, spamd.junked(user, judged), strict=True)
            if junked != (m.label == "spam")
        ]
        return wrong.count("ham"), wrong.count("spam")

    with serving(learned) as spamd:
        yield "`send feedback`", "Anyone", *errors(spamd, "other")
    with serving([]) as spamd, ThreadPoolExecutor(16) as clients:
        list(clients.map(lambda mail: spamd.tell("reporter", mail.label, [mail]), learned))
        yield "`TELL`, as one user", "That user", *errors(spamd, "reporter")
        yield "`TELL`, as one user", "Another", *errors(spamd, "other")


def read(path):
    headers = message_from_bytes(raw := path.read_bytes())
    address = parseaddr(str(headers["from"]))[1].lower()
    return Mail(path, path.parent.name, raw, address, str(headers["list-id"]))


def with_from(mail, address):
    return mail._replace(
        raw=re.sub(rb"(?mi)^From:.*", b"From: " + address.encode(), mail.raw, count=1)
    )


class Spamd(NamedTuple):
    """A client of a running pipeline. `options` name that pipeline on a command line."""

    socket_path: str
    options: list

    def ask(self, command, user, mail, *headers):
        lines = [f"{command} SPAMC/1.5", f"User: {user}", *headers]
        head = "\r\n".join([*lines, f"Content-length: {len(mail.raw)}", "", ""])
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.socket_path)
            connection.sendall(head.encode() + mail.raw)
            answer = connection.makefile("rb").read()
        assert b"EX_OK" in answer, answer
        return answer

    def junked(self, user, mails):
        return [b"Spam: True" in self.ask("CHECK", user, mail) for mail in mails]

    def tell(self, user, label, mails):
        for mail in mails:
            self.ask("TELL", user, mail, f"Message-class: {label}", "Set: local")

    def roll_back(self, user):
        stream_nb("rollback", "--by", user, *self.options)
        while json.loads(stream_nb("status", "--json", *self.options))["feedback"]["lag"]:
            time.sleep(0.1)
        time.sleep(0.5)  # for the server to follow the learner


@contextmanager
def serving(learned):
    """Run a pipeline that has learned these mails, with spamd's protocol on a Unix socket."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = ["--config", CONFIG, "--broker", folder / "broker", f"--set=state_dir={folder}"]
        options.append("--set=monitor.enabled=false")
        for number, mail in enumerate(learned):
            (folder / "mail" / mail.label).mkdir(parents=True, exist_ok=True)
            (folder / "mail" / mail.label / f"{number}.eml").write_bytes(mail.raw)
        if learned:
            stream_nb("send", "feedback", folder / "mail", *options)
            stream_nb("learner", "--until-idle", *options)
        spamd = Spamd(f"{folder}/spamd", options)
        command = ["run", "--serve", "--port", "0", "--spamd", spamd.socket_path, "--allow-tell"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen([*STREAM_NB, *command, *options], stderr=log) as server,
        ):
            try:
                while "spamd's protocol at" not in (said := (folder / "log").read_text()):
                    assert server.poll() is None, said
                    time.sleep(0.1)
                yield spamd
            finally:
                server.terminate()


def stream_nb(*arguments):
    return subprocess.run([*STREAM_NB, *arguments], check=True, capture_output=True).stdout
