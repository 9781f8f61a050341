"""A raw mail, to its id and a document of subject, body and header tokens."""

import re

from stream_nb.content import MAX_TEXT_BYTES, Document
from stream_nb.inputs.html_text import html_to_text
from stream_nb.inputs.limits import MAX_ID_CHARS
from stream_nb.inputs.mail.headers import first
from stream_nb.inputs.mail.mime import Part, parse_mail
from stream_nb.inputs.mail.tokens import header_tokens

_REST_OF_HEADER = rb".*+\n(?:[ \t].*+\n)*+"
_MAIL_NAME = (
    rb"(?i:from|to|subject|date|received|return-path|message-id|mime-version|content-type):"
)
_OTHER_HEADERS = rb"(?:(?!%s)[!-9;-~]++:%s)*+" % (_MAIL_NAME, _REST_OF_HEADER)
_MAIL_START = re.compile(
    rb"(?:From .*+\n)?" + _OTHER_HEADERS + _MAIL_NAME + _REST_OF_HEADER
    + _OTHER_HEADERS + rb"(?:%s.*+\n|\r?\n)" % _MAIL_NAME
)  # fmt: skip
_BRACKETED = re.compile(r"<[^>]*+>?")
_FILTER_TAG = re.compile(r"[\[{*]\**+ ?(?:spam|junk)\b[^\]}*]{0,12}[\]}*]\**+\s*+", re.IGNORECASE)


def looks_like_mail(value: bytes) -> bool:
    """Whether it opens with two mail headers, or with one and then a blank line."""
    return _MAIL_START.match(value) is not None


def read_mail(raw: bytes) -> tuple[str | None, Document]:
    parts = parse_mail(raw)
    headers = parts[0].headers
    subject = first(headers, "subject")
    if tag := _FILTER_TAG.match(subject):  # an earlier filter's verdict would leak the label
        subject = subject[tag.end() :]
    text = f"{subject}\n{_body(parts)}"[:MAX_TEXT_BYTES].strip()
    # The sender chooses the Message-ID, so a bad one must not keep the mail from being scored.
    message_id = first(headers, "message-id").strip()
    if bracketed := _BRACKETED.search(message_id):  # a comment may stand before or after it
        message_id = bracketed[0]
    return (
        message_id if 0 < len(message_id) <= MAX_ID_CHARS and message_id != "<>" else None,
        Document(text, header_tokens(headers, subject, parts)),
    )


def _body(parts: list[Part]) -> str:
    """Every text part: the plain one may be a decoy for the HTML that the reader sees."""
    texts = (
        html_to_text(part.text) if part.content_type == "text/html" else part.text.strip()
        for part in parts
        if part.text
    )
    body = "\n".join(filter(None, texts))
    return body.replace("\r\n", "\n") if "\r" in body else body
