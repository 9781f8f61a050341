"""Facts about a mail as tokens, such as `from:example.org` and `link:example.com`.

The tokens describe what the sender did. What was added on or after delivery is left out: it tells
which mailbox or folder a training mail came from, or what an earlier filter thought of it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, groupby, islice
from operator import itemgetter
from string import ascii_lowercase, ascii_uppercase, digits, whitespace

from stream_nb.content import MAX_HEADER_BYTES
from stream_nb.inputs.html_text import Page
from stream_nb.inputs.mail.headers import MailHeaders, as_text
from stream_nb.inputs.mail.mime import Part

_MAX_VALUE_CHARS = 500
_MAX_RAW_CHARS = 5000  # of a value before it is decoded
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
_ZONE = re.compile(r"[+-]\d{4}")
_KINDS = bytes.maketrans(
    (ascii_uppercase + ascii_lowercase + digits + whitespace).encode(),
    b"A" * 26 + b"a" * 26 + b"9" * 10 + b"_" * 6,
)


def header_tokens(
    headers: MailHeaders, subject: str, parts: list[Part], pages: list[Page], is_legacy: bool
) -> str:
    """Return a mail's distinct tokens, separated by spaces.

    With `is_legacy`, return only the kinds that models with tokenizer 1 or 2 have learned.
    """
    subject, raw = subject[:_MAX_VALUE_CHARS], partial(_raw, headers)
    sender, domain = _sender(raw("from"))
    hosts = {name: _addresses(name, raw(name)) for name in _ADDRESS_HEADERS if name in headers}
    tokens = [
        *_structure(parts),
        *hosts.values(),
        "" if is_legacy else f"{sender} {_list_id(raw('list-id'))}",
        origin := _origin(headers),
        message_id := _message_id(raw("message-id")),
        _subject(subject),
        links := _links(pages),
        *["hidden:text" for page in pages if page.hides_text],
        *[_header_words(name, raw(name)) for name in _WORD_HEADERS if name in headers],
        *map(_presence, headers),
    ]
    if not is_legacy:
        hosts |= {"message-id": message_id, "received": origin, "link": links}
        # These go first, so that a flood of other tokens cannot push them past the limit.
        tokens[:0] = [
            *["alternatives:reversed" for part in parts if part.is_reversed],
            _alignment(hosts, domain),
            _shapes(headers, subject, parts),
        ]
    # Splitting again drops the empty tokens, and any white space that a sender put inside one.
    text = " ".join(dict.fromkeys(" ".join(tokens).split()))
    if len(encoded := text.encode()) > MAX_HEADER_BYTES:
        return encoded[:MAX_HEADER_BYTES].rpartition(b" ")[0].decode()
    return text


def _alignment(hosts: dict[str, str], domain: str) -> str:
    """Tell which sources name a host in the From domain. A forged sender's mostly do not."""
    same = {
        name: "yes" if f"{name}:{domain} " in hosts[name] else "no"
        for name in ("message-id", "received", "link", "reply-to", "to")
        if hosts.get(name)
    }
    together = ",".join([same.get(name, "none") for name in ("message-id", "received", "link")])
    return " ".join([f"aligned:{together}", *[f"same-{name}:{same[name]}" for name in same]])


def _shapes(headers: MailHeaders, subject: str, parts: list[Part]) -> str:
    """Return tokens for how some values are written, which tells of the program that wrote them."""
    date = headers.get("date", "")[:100]
    zone = found[0] if (found := _ZONE.search(date)) else ""
    return (
        f"date-shape:{_shape(date)} date-zone:{zone} "
        f"from-shape:{_shape(headers.get('from', ''))[:24]} "
        f"to-shape:{_shape(headers.get('to', ''))[:24]} "
        f"boundary-shape:{_shape(parts[0].parameters.get('boundary', ''))[:24]} "
        f"subject-end:{_shape(subject[-30:])[-6:]}"
    )


def _shape(value: str) -> str:
    """Write a run of capitals as A, of small letters as a, of digits as 9, and of spaces as _.

    >>> _shape("Fri, 1 Mar 2024")
    'Aa,_9_Aa_9'
    """
    return _without_repeats(value[:80].strip().encode("ascii", "replace").translate(_KINDS))


@lru_cache(maxsize=4096)
def _without_repeats(kinds: bytes) -> str:
    return bytes(map(itemgetter(0), groupby(kinds))).decode()


def _raw(headers: MailHeaders, name: str) -> str:
    """Return a value undecoded, so that a cached function need not decode a usual one again."""
    return headers.get(name, "")[:_MAX_RAW_CHARS]


def _decoded(value: str) -> str:
    return as_text(value)[:_MAX_VALUE_CHARS].lower()


def _words(field: str, value: str) -> str:
    return f" {field}:".join(["", *_WORD.findall(value)])


@lru_cache(maxsize=1024)
def _header_words(field: str, value: str) -> str:
    return _words(field, _decoded(value))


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
    pieces = _ADDRESS.split(
        _decoded(value)
    )  # [other text, user, host, other text, user, host, ...]
    tokens = [f"{field}:count={(len(pieces) // 3).bit_length()}"]
    for user, host in zip(pieces[1:9:3], pieces[2:9:3], strict=True):
        tokens += f"{field}:{user}@", _host(field, host)
    tokens += [f"{field}:name={word}" for word in _WORD.findall("".join(pieces[::3]))[:6]]
    return " ".join(tokens)


@lru_cache(maxsize=1024)
def _sender(value: str) -> tuple[str, str]:
    """Return the From address as a token, and its domain. An address in the name is ignored."""
    if not (address := _ADDRESS.search(_QUOTED_NAME.sub("", _decoded(value)).rpartition("<")[2])):
        return "", ""
    return f"from:address={address[0]}", ".".join(address[2].strip(".").split(".")[-2:])


@lru_cache(maxsize=1024)
def _list_id(value: str) -> str:
    """Return a token for the list's id, which follows any description of the list."""
    name = _decoded(value).rpartition("<")[2].partition(">")[0].split()
    return f"list-id:{name[0]}" if name else ""


def _origin(headers: MailHeaders) -> str:
    """Return the host that first passed the mail on. Later hops are often the recipient's own."""
    for received in reversed(headers.get("received", "").rsplit("\r", _MAX_HOPS)[-_MAX_HOPS:]):
        hop = _decoded(received)
        if not any(map(hop.__contains__, _LOCAL_HOP)) and (sender := _SENDING_HOST.match(hop)):
            return _hosts_in_hop(sender[1])
    return ""


@lru_cache(maxsize=1024)
def _hosts_in_hop(sender: str) -> str:
    return " ".join([_host("received", host) for host in _HOST.findall(sender)])


def _message_id(value: str) -> str:
    """Return tokens for the Message-ID's host and for its shape, in which `ab12.cd` is `4.2`."""
    local, _, host = _decoded(value).strip("<> ").partition("@")
    shape = _LETTERS.split(local[:60])
    shape[1::2] = map(str, map(len, shape[1::2]))
    return f"{_host('message-id', host)} message-id:shape={''.join(shape)}"


def _subject(subject: str) -> str:
    return ("subject:case=upper" if subject.isupper() else "") + _words("subject", subject.lower())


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


def _links(pages: list[Page]) -> str:
    texts = (text for page in pages for text in (page.links, page.text))
    hosts = dict.fromkeys(chain.from_iterable(map(_LINK.findall, texts)))
    return " ".join([_host("link", host.lower()) for host in islice(hosts, _MAX_LINKS)])
