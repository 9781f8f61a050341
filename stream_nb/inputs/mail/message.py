"""Read a raw mail as its id and a document of subject, body and header tokens."""

import re
from collections.abc import Iterator

from stream_nb.content import MAX_TEXT_BYTES, Document
from stream_nb.inputs.flat_html import flat_text
from stream_nb.inputs.html_text import MAX_MARKUP, Page, read_html
from stream_nb.inputs.limits import MAX_ID_CHARS
from stream_nb.inputs.mail.headers import first
from stream_nb.inputs.mail.mime import Part, decoded, parse_mail, shown_parts, wrapped_original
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
    """Tell whether a value opens with two mail headers, or with one and then a blank line."""
    return _MAIL_START.match(value) is not None


def read_mail(
    raw: bytes, unwrap: bool = False, is_legacy: bool = False
) -> tuple[str | None, Document]:
    """Return a mail's Message-ID and its content.

    With `unwrap`, read the spam attached to a SpamAssassin report instead of the report, which
    would leak the label. Use it only for training, since any sender can forge such a report.
    With `is_legacy`, read the mail as models with tokenizer 1 or 2 learned it.
    """
    parts = parse_mail(raw)
    parts = (unwrap and wrapped_original(parts)) or parts
    shown = shown_parts(parts) if len(parts) > 1 else parts
    headers, charset = parts[0].headers, next((part.charset for part in shown if part.charset), "")
    subject = first(headers, "subject", charset)
    if tag := _FILTER_TAG.match(subject):  # an earlier filter's verdict would leak the label
        subject = subject[tag.end() :]
    pages = list(_legacy_pages(parts) if is_legacy else _pages(shown, charset))
    body = "\n".join([page.text for page in pages if page.text])
    body = body.replace("\r\n", "\n") if "\r" in body else body
    text = f"{subject}\n{body}"[:MAX_TEXT_BYTES].strip()
    # A bad Message-ID gives None, not an error, or a sender could use one to avoid being scored.
    message_id = first(headers, "message-id").strip()
    if bracketed := _BRACKETED.search(message_id):  # a comment may stand before or after it
        message_id = bracketed[0]
    return (
        message_id if 0 < len(message_id) <= MAX_ID_CHARS and message_id != "<>" else None,
        Document(text, header_tokens(headers, subject, parts, pages, is_legacy)),
    )


def _legacy_pages(parts: list[Part]) -> Iterator[Page]:
    """Yield every text part, whether or not a client shows it."""
    room = MAX_MARKUP
    for part in parts:
        if room > 0 and not part.content_type.startswith("message/"):
            room -= len(text := decoded(part, room))
            yield Page(flat_text(text) if part.content_type == "text/html" else text.strip(), text)


def _pages(shown: list[Part], charset: str) -> Iterator[Page]:
    """Yield the text of each part, and the subject of each mail that is forwarded in one.

    Forwarded mails are marked as quoted text with "> ", unless the mail has no other text. The last
    MIME alternative is marked in the same way if it is not the richest, and the quoted text is then
    also scored alone. In that case each other part is joined into one line, so that its own quotes
    and signature are not scored as part of that alternative.
    """
    room, has_own_text = MAX_MARKUP, any(part.body.strip() and not part.is_aside for part in shown)
    has_second_alternative = any(part.is_reversed for part in shown)
    for part in shown:
        pages = []
        if part.is_mail and part is not shown[0]:
            pages.append(Page(first(part.headers, "subject", part.charset or charset)))
        if part.body and room > 0:
            text = decoded(part, room)
            room -= len(text)
            pages.append(
                read_html(text) if part.content_type == "text/html" else Page(text.strip())
            )
        for page in pages:
            if page.text and part.is_aside and has_own_text:
                page = page._replace(text="> " + page.text.replace("\n", "\n> "))
            elif has_second_alternative:
                page = page._replace(text=" ".join(page.text.split()).lstrip("> "))
            yield page
