"""Facts about a mail as tokens, such as `from:example.org` and `link:example.com`.

The tokens describe what the sender did. What was added on or after delivery is left out: it tells
which mailbox or folder a training mail came from, or what an earlier filter thought of it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from stream_nb.content import MAX_HEADER_BYTES
from stream_nb.inputs.html_text import Page
from stream_nb.inputs.mail.headers import MailHeaders, as_text, first
from stream_nb.inputs.mail.mime import Part

_MAX_VALUE_CHARS = 500
_MAX_HOPS = 100
_MAX_LINKS = 50
_MAX_PARTS = 50

_ADDED_ON_DELIVERY = re.compile(
    r"(?:x-)?(?:received|return-path|deliver|envelope|original-?(?:to|date|arrival)|apparently-to"
    r"|status|keywords|uid|imap|label|folder|lines|content-length|mozilla|evolution|gm-|gmail"
    r"|authentication-results|arc-|ms-exchange|forefront|barracuda|proofpoint|bogosity|amavis)"
    r"|.*(?:spam|virus|scan|junk|pyzor|razor|filter|stream-nb|date$)"
)
# A mailing list adds a dozen headers. They share one token, or they would outweigh signs of spam.
_ADDED_BY_LISTS = re.compile(r"list-|x-beenthere|x-mailman|errors-to|mailing-list|x-loop|x-list")
_ADDRESS_HEADERS = ("from", "reply-to", "to", "cc")
_WORD_HEADERS = ("x-mailer", "user-agent", "precedence", "x-priority", "organization")

_WORD = re.compile(r"\w{1,30}|[!$%?]")
_ADDRESS = re.compile(r"(?<![\w.+=-])([\w.+=-]++)@([\w.-]++)")
_LINK = re.compile(r"://(?:[^\s/@\"'<>]{1,100}+@)?([\w.%-]{1,100})")
_SENDING_HOST = re.compile(r"from\s(.*?)\sby\s", re.DOTALL)
_HOST = re.compile(r"(?<![\w.-])[\w-]++(?:\.[\w-]++)++")
_LOCAL_HOP = ("localhost", "127.0.0.1", "with imap", "with pop", "with lmtp")
_QUOTED_NAME = re.compile(r'"[^"]*+"|\([^()]*+\)')
_LETTERS = re.compile(r"([a-z0-9]+)")


def header_tokens(
    headers: MailHeaders, subject: str, parts: list[Part], pages: list[Page], is_legacy: bool
) -> str:
    """Return a mail's distinct tokens, separated by spaces."""
    tokens = [
        # First, so that a flood of other tokens cannot push this one past the limit.
        *["alternatives:reversed" for part in parts if part.is_reversed and not is_legacy],
        *_structure(parts),
        *[_addresses(name, _value(headers, name)) for name in _ADDRESS_HEADERS if name in headers],
        "" if is_legacy else _sender(_value(headers, "from")),
        "" if is_legacy else _list_id(_value(headers, "list-id")),
        _origin(headers),
        *_message_id(headers),
        _subject(subject[:_MAX_VALUE_CHARS], is_legacy),
        *_links(pages),
        *["hidden:text" for page in pages if page.hides_text],
        *[_words(name, _value(headers, name)) for name in _WORD_HEADERS if name in headers],
        *filter(None, map(_presence, headers)),
    ]
    # Splitting again drops the empty tokens, and any white space that a sender put inside one.
    text = " ".join(dict.fromkeys(" ".join(tokens).split()))
    if len(encoded := text.encode()) > MAX_HEADER_BYTES:
        return encoded[:MAX_HEADER_BYTES].rpartition(b" ")[0].decode()
    return text


def _value(headers: MailHeaders, name: str) -> str:
    return first(headers, name)[:_MAX_VALUE_CHARS].lower()


@lru_cache(maxsize=1024)
def _words(field: str, value: str) -> str:
    return f" {field}:".join(["", *_WORD.findall(value)])


@lru_cache(maxsize=1024)
def _presence(name: str) -> str:
    if _ADDED_ON_DELIVERY.match(name):
        return ""
    if name == "content-transfer-encoding":
        return "has:transfer-encoding"  # stored models have learned this spelling
    return "has:list" if _ADDED_BY_LISTS.match(name) else f"has:{name}"


@lru_cache(maxsize=4096)
def _host(field: str, host: str) -> str:
    """Return tokens for a host and its parent domains, or an IPv4 address's networks."""
    labels = host.strip(".").split(".")
    if labels[-1].isdigit():
        return f"{field}:ip {field}:{'.'.join(labels[:2])} {field}:{'.'.join(labels[:3])}"
    return f"{field}:{labels[-1]} {field}:{'.'.join(labels[-2:])} {field}:{'.'.join(labels[-3:])}"


@lru_cache(maxsize=1024)  # a mailbox sees the same few recipients and senders over and over
def _addresses(field: str, value: str) -> str:
    pieces = _ADDRESS.split(value)  # [other text, user, host, other text, user, host, ...]
    tokens = [f"{field}:count={(len(pieces) // 3).bit_length()}"]
    for user, host in zip(pieces[1:9:3], pieces[2:9:3], strict=True):
        tokens += f"{field}:{user}@", _host(field, host)
    tokens += [f"{field}:name={word}" for word in _WORD.findall("".join(pieces[::3]))[:6]]
    return " ".join(tokens)


@lru_cache(maxsize=1024)
def _sender(value: str) -> str:
    """Return a token for the whole From address, ignoring any address in the display name."""
    address = _ADDRESS.search(_QUOTED_NAME.sub("", value).rpartition("<")[2])
    return f"from:address={address[0]}" if address else ""


@lru_cache(maxsize=1024)
def _list_id(value: str) -> str:
    """Return a token for the list's id, which follows any description of the list."""
    name = value.rpartition("<")[2].partition(">")[0].split()
    return f"list-id:{name[0]}" if name else ""


def _origin(headers: MailHeaders) -> str:
    """Return the host that first passed the mail on. Later hops are often the recipient's own."""
    for received in reversed(headers.get("received", "").rsplit("\r", _MAX_HOPS)[-_MAX_HOPS:]):
        hop = as_text(received)[:_MAX_VALUE_CHARS].lower()
        if not any(map(hop.__contains__, _LOCAL_HOP)) and (sender := _SENDING_HOST.match(hop)):
            return _hosts_in_hop(sender[1])
    return ""


@lru_cache(maxsize=1024)
def _hosts_in_hop(sender: str) -> str:
    return " ".join([_host("received", host) for host in _HOST.findall(sender)])


def _message_id(headers: MailHeaders) -> list[str]:
    """Return tokens for the Message-ID's host and for its shape, in which `ab12.cd` is `4.2`."""
    local, _, host = _value(headers, "message-id").strip("<> ").partition("@")
    shape = _LETTERS.split(local[:60])
    shape[1::2] = map(str, map(len, shape[1::2]))
    return [_host("message-id", host), f"message-id:shape={''.join(shape)}"]


def _subject(subject: str, is_legacy: bool) -> str:
    """Return a token for the subject's case. Its words are counted already, in the mail's text."""
    case = "subject:case=upper" if subject.isupper() else ""
    if is_legacy:
        return case + _words("subject", subject.lower())
    return case or ("subject:case=other" if subject else "")


def _structure(parts: list[Part]) -> Iterator[str]:
    for part in parts[:_MAX_PARTS]:
        yield f"type:{part.content_type[:80]}"
        if part.charset:
            yield f"charset:{part.charset}"
        if part.transfer_encoding:
            yield f"encoding:{part.transfer_encoding[:20]}"
        if part.filename:
            stem, _, extension = as_text(part.filename)[-100:].lower().rpartition(".")
            yield f"attachment:.{extension}"
            yield from (f"attachment:{word}" for word in _WORD.findall(stem))


def _links(pages: list[Page]) -> list[str]:
    hosts = dict.fromkeys(_LINK.findall(" ".join([f"{page.links} {page.text}" for page in pages])))
    return [_host("link", host.lower()) for host in islice(hosts, _MAX_LINKS)]
