import base64
import binascii
import re
import time

import pytest

from stream_nb.content import MAX_HEADER_BYTES
from stream_nb.core.quotes import split_quotes
from stream_nb.inputs.files.formats import read_files
from stream_nb.inputs.limits import MAX_MIME_DEPTH, MAX_MIME_PARTS
from stream_nb.inputs.mail.message import read_mail
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import FileOptions

HEAD = b"From: Sales Desk <sales@shop.example.org>\nSubject: Offer\nMessage-ID: <1@example.org>\n"


def mail(headers=b"", body=b"Buy now"):
    return HEAD + headers + b"\n" + body


def multipart(*parts, kind=b"mixed"):
    body = b"".join(b"--cut\n" + part + b"\n" for part in parts) + b"--cut--\n"
    return mail(b"Content-Type: multipart/%s; boundary=cut\n" % kind, body)


def nested(depth):
    level = b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n"
    return HEAD + b"".join(level % (n, n) for n in range(depth)) + b"\ninnermost"


def text(raw):
    return read_message(raw).content.text


def tokens(raw):
    return set(read_message(raw).content.headers.split(" "))


@pytest.mark.parametrize("envelope", [b"", b"From sales@example.org Fri Mar  1 10:00:00 2024\n"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_mail_gives_its_id_subject_body_and_tokens(envelope, line_end):
    raw = (envelope + mail()).replace(b"\n", line_end)
    assert read_message(raw).id == "<1@example.org>"
    assert text(raw) == "Offer\nBuy now"
    assert tokens(raw) == tokens(mail())
    assert {"from:example.org", "from:sales@", "type:text/plain"} <= tokens(raw)


@pytest.mark.parametrize(
    ("subject", "expected", "legacy"),
    [
        (b"Big offer", {"case=other"}, {"big", "offer"}),
        (b"OFFER", {"case=upper"}, {"case=upper", "offer"}),
        (b"", set(), set()),
    ],
)
def test_only_stored_models_get_the_subjects_words_as_tokens_too(subject, expected, legacy):
    for is_legacy, wanted in (False, expected), (True, legacy):
        headers = read_mail(mail().replace(b"Offer", subject), is_legacy=is_legacy)[1].headers
        assert set(re.findall(r"subject:(\S+)", headers)) == wanted


HTML = (
    b"Content-Type: text/html\n\n<style>p {color: red}</style><script>go()</script>"
    b'<p>Buy <a href="https://user@www.Example.com/x">now</a></p>'
)


@pytest.mark.parametrize("raw", [HEAD + HTML, multipart(b"Content-Type: text/plain\n\n ", HTML)])
def test_html_gives_its_visible_text_and_link_hosts(raw):
    assert text(raw) == "Offer\nBuy now"
    assert {"link:example.com", "link:www.example.com"} <= tokens(raw)


def test_a_harmless_plain_part_does_not_hide_the_html():
    assert "Buy now" in text(multipart(b"\nMinutes of the meeting", HTML))


@pytest.mark.parametrize(
    ("charset", "codec", "word"),
    [
        ("uft-8", "utf-8", "café"),
        ("unknown-8bit", "utf-8", "café"),
        ("us-ascii", "utf-8", "café"),
        ("us-ascii", "cp1252", "café’s"),
        ("zlib", "utf-8", "café"),
        ("punycode", "utf-8", "café"),
        ('"ISO-8859-1"', "cp1252", "don’t"),
        ("windows-874", "cp874", "สวัสดี"),
        ("iso-8859-8-i", "iso-8859-8", "שלום"),
        ("gb2312", "gbk", "免费"),
    ],
)
def test_charsets_are_read_as_their_senders_mean_them(charset, codec, word):
    header = f"Content-Type: text/plain; charset={charset}\n".encode()
    assert text(mail(header, word.encode(codec))) == f"Offer\n{word}"


def test_half_a_surrogate_pair_in_utf7_is_replaced():
    assert text(mail(b"Content-Type: text/plain; charset=utf-7\n", b"+2D0-")) == "Offer\n\ufffd"


@pytest.mark.parametrize(
    ("subject", "expected"),
    [(b"=?utf-8?B?Y2Fmw6k=?=", "café"), (b"=?nope?B?!!?= free", "=?nope?B?!!?= free")],
)
def test_encoded_subjects_are_decoded_or_kept(subject, expected):
    assert text(b"Subject: " + subject + b"\n\nbody") == expected + "\nbody"


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        (b"base64", b"QnV5IG5vdw=="),
        (b"base64", b"QnV5IA==\nbm93"),
        (b"BASE64", b"QnV5!IG5v*dw"),
        (b"base64", b"QnV5IG5vdw==\nx"),
        (b"quoted-printable", b"B=75y n=\now"),
    ],
)
def test_damaged_transfer_encoding_is_no_way_past_the_filter(encoding, body):
    assert text(mail(b"Content-Transfer-Encoding: " + encoding + b"\n", body)) == "Offer\nBuy now"


@pytest.mark.parametrize(
    "raw",
    [
        mail(b"Content-Type: text/plain; name*\n"),
        mail(b'To: "\n'),
        mail(b"Content-Type: nonsense\n"),
        mail(b"Content-Type: multipart/mixed\n"),
        mail(b"Content-Type: multipart/mixed; boundary=absent\n"),
        mail(b"\rX-After-A-Lone-CR: 1\n"),
        multipart(b" an indented header\n\nBuy now"),
        multipart(b"Content-Type: message/rfc822\n\nSubject: inner\n\nBuy now"),
    ],
)
def test_odd_structure_does_not_hide_the_body(raw):
    assert "Buy now" in text(raw)


def test_a_large_attachment_gives_only_its_type_and_name():
    attachment = (
        b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n"
        b'Content-Disposition: attachment; filename="Your invoice.PDF"\n\n'
    ) + base64.encodebytes(b"secret" * 3_500_000)
    raw = multipart(attachment, b"\nSee attached")
    assert text(raw) == "Offer\nSee attached"
    assert {"type:application/pdf", "attachment:.pdf", "attachment:invoice"} <= tokens(raw)


def test_parts_are_read_up_to_the_depth_limit():
    assert text(nested(MAX_MIME_DEPTH)) == "Offer\ninnermost"


@pytest.mark.parametrize("depth", [MAX_MIME_DEPTH + 1, 1000, 100_000])
def test_deeper_nesting_hides_neither_the_text_before_it_nor_the_text_after_it(depth):
    deep = nested(depth).removeprefix(HEAD)
    words = text(multipart(b"\nbefore", deep, b"\nafter")).split()
    assert words[:2] == ["Offer", "before"]
    assert {"innermost", "after"} <= set(words) or depth > MAX_MIME_PARTS


def test_a_part_past_the_depth_limit_is_decoded():
    raw = nested(MAX_MIME_DEPTH + 5).replace(b"\ninnermost", BASE64 + b"QnV5IG5vdw==")
    assert text(raw) == "Offer\nBuy now"


def test_mails_within_mails_stop_at_the_depth_limit():
    assert text(HEAD + b"Content-Type: message/rfc822\n\n" * 100_000).startswith("Offer")


def test_a_flood_of_encoded_words_takes_linear_time():
    started = time.process_time()
    assert text(mail(b"Cc:" + b" =?" * 200_000 + b"\n")) == "Offer\nBuy now"
    assert time.process_time() - started < 2


def test_what_follows_too_many_parts_is_read_as_text():
    assert "Buy now" in text(multipart(*[b"\nx"] * (MAX_MIME_PARTS + 3), b"\nBuy now"))


def test_what_filters_and_mailboxes_add_changes_nothing():
    added = (
        b"X-Spam-Status: Yes, score=9\nX-Spam-Flag: YES\nX-Bogosity: Spam\nX-Rspamd-Score: 9\n"
        b"Status: RO\nX-Keywords: Junk\nX-Gmail-Labels: Spam\nDelivered-To: trap@example.net\n"
        b"Delivery-Date: Fri, 1 Mar 2024 10:00:00 +0000\n"
        b"Received: from localhost (localhost [127.0.0.1]) by mx.example.net\n"
    )
    tagged = added + mail().replace(b"Subject: ", b"Subject: ***SPAM*** ")
    assert read_message(tagged) == read_message(mail())


def test_only_the_sending_side_of_the_route_counts():
    route = (
        b"Received: from mx.example.net by inbox.example.net\n"
        b"Received: from relay.example.com by mx.example.net\n"
        b"Received: from pc.example.org ([192.0.2.7]) by relay.example.com\n"
    )
    found = tokens(route + mail())
    assert {"received:pc.example.org", "received:192.0.2"} <= found
    assert not [token for token in found if "example.net" in token]


def test_the_headers_of_a_mailing_list_count_once():
    added = b"List-Id: <l.example.org>\nList-Help: <mailto:h@example.org>\nX-Mailman-Version: 2\n"
    assert tokens(mail(added)) - tokens(mail()) == {"has:list", "list-id:l.example.org"}


@pytest.mark.parametrize(
    ("written", "address"),
    [
        (b"Jo <Jo@Example.org>", "jo@example.org"),
        (b"jo+x=y@news.example.org (Jo)", "jo+x=y@news.example.org"),
        (b"jo@a.b.example.co.uk", "jo@a.b.example.co.uk"),
        (b'"boss@example.com" <jo@example.org>', "jo@example.org"),
        (b"jo@192.0.2.7", "jo@192.0.2.7"),
        (b"nobody", None),
    ],
)
def test_the_sender_and_the_list_can_be_told_from_the_tokens(written, address):
    raw = b"From: " + written + b"\nTo: kim@example.net\n\nhi"
    found = tokens(b"List-Id: Our <old> list\n <Dev.example.org>\n" + raw)
    named = {token for token in found if token.startswith(("from:address=", "list-id:"))}
    assert named == {"list-id:dev.example.org", address and f"from:address={address}"} - {None}


def test_two_mails_with_one_id_keep_their_own_content():
    first, second = read_message(mail(body=b"one")), read_message(mail(body=b"two"))
    assert first.id == second.id
    assert (first.content.text, second.content.text) == ("Offer\none", "Offer\ntwo")


def test_an_overlong_message_id_is_dropped_and_the_mail_is_read():
    message = read_message(b"Message-ID: <" + b"x" * 5000 + b">\nSubject: hi\n\nbody")
    assert (message.id, message.content.text) == (None, "hi\nbody")


def test_header_tokens_are_bounded_and_keep_the_sender():
    raw = mail(b"".join(b"X-Field-%d: x\n" % n for n in range(5000)))
    assert len(read_message(raw).content.headers.encode()) <= MAX_HEADER_BYTES
    assert "from:example.org" in tokens(raw)


def wrapped(original, flag=b"X-Spam-Flag: YES\n"):
    attached = b"Content-Type: message/rfc822; x-spam-type=original\n\n" + original
    return flag + multipart(b"\nThis mail scored 9.1 points", attached)


def test_a_filters_report_is_unwrapped_only_when_learning_from_a_mailbox(tmp_path):
    original = b"From: x@example.com\nMessage-ID: <2@example.com>\nSubject: Prize\n\nClaim it"
    (path := tmp_path / "spam.eml").write_bytes(wrapped(original))
    [example] = read_files([path], FileOptions(label="spam"), "examples")
    [message] = read_files([path], FileOptions(), "messages")
    assert (example.id, example.content) == read_message(original)
    assert (message.id, message.content) == read_message(wrapped(original))
    assert message.content.text == "Offer\nThis mail scored 9.1 points\n> Prize\n> Claim it"


DECOY = b"Content-Type: text/plain\n\nMinutes at https://garden.example.net"


@pytest.mark.parametrize(
    "parts",
    [
        [DECOY, HTML],
        [DECOY + b" and so on" * 200_000, HTML],
        [b"Content-Type: text/html\n\nMinutes", HTML],
        [HTML, b"Content-Type: text/calendar\n\nMinutes"],
        [HTML, b"Content-Type: multipart/mixed; boundary=absent\n\nMinutes"],
        [DECOY, b"Content-Type: multipart/related; boundary=r\n\n--r\n" + HTML + b"\n--r--"],
        [b"\nBuy now", b"Content-Type: text/html\n\n "],
    ],
    ids=range(7),
)
def test_of_alternatives_only_the_one_that_is_shown_is_read(parts):
    raw = multipart(*parts, kind=b"alternative")
    assert text(raw) == "Offer\nBuy now"
    assert not {"link:example.net", "alternatives:reversed"} & tokens(raw)


def test_a_plain_alternative_after_the_html_is_read_too_as_some_clients_show_the_last():
    raw = multipart(HTML, b"\nCheap pills", kind=b"alternative")
    assert text(raw) == "Offer\nBuy now\n> Cheap pills"
    assert "alternatives:reversed" in tokens(raw)


def test_quotes_in_the_html_are_not_mixed_into_a_plain_alternative_after_it():
    html = b"Content-Type: text/html\n\n<blockquote>Lunch?</blockquote><p>Yes<p>-- <p>Sam"
    raw = multipart(html, b"\nCheap pills", kind=b"alternative")
    assert split_quotes(text(raw).encode()) == (b"Offer\nLunch? Yes -- Sam", b"\n> Cheap pills")


@pytest.mark.parametrize(
    ("body", "added"),
    [
        (b"<p>Buy now</p><p hidden> &zwnj;&nbsp;</p>", set()),
        (b"<p hidden>This week's offers</p><p>Buy now</p>", set()),
        (b"<p hidden>" + b"minutes " * 50 + b"</p><p>Buy now</p>", {"hidden:text"}),
        (b"<p>Buy now</p><a hidden href=http://example.net>minutes</a>", {"hidden:text"}),
    ],
)
def test_hidden_text_gives_one_token_and_nothing_else(body, added):
    header = b"Content-Type: text/html\n"
    assert text(mail(header, body)) == "Offer\nBuy now"
    assert tokens(mail(header, body)) == tokens(mail(header)) | added


@pytest.mark.parametrize(
    ("charset", "word"), [("koi8-r", "привет"), ("gb2312", "免费发票"), ("iso-2022-jp", "無料")]
)
def test_a_raw_subject_is_in_the_charset_of_the_body(charset, word):
    raw = f"Subject: {word}\nContent-Type: text/plain; charset={charset}\n\nhi".encode(charset)
    assert text(raw) == f"{word}\nhi"


@pytest.mark.parametrize(
    ("charset", "codec", "word"),
    [
        ("Shift_JIS", "cp932", "①髙"),
        ("euc-kr", "cp949", "똠방"),
        ("latin1", "cp1252", "don’t"),
        ("gbk", "gb18030", "免费😀"),
        ("iso-2022-kr", "iso2022_kr", "무료"),
    ],
)
def test_a_charset_means_its_superset_in_a_header_or_a_meta_tag(charset, codec, word):
    body = word.encode(codec)
    declared = mail(f"Content-Type: text/plain; charset={charset}\n".encode(), body)
    meta = f'<meta http-equiv="Content-Type" content="text/html; charset={charset}">'.encode()
    assert text(declared) == text(mail(b"Content-Type: text/html\n", meta + body))
    assert text(declared) == f"Offer\n{word}"


def test_a_meta_tag_overrides_no_header_and_cannot_mean_utf16():
    body = '<meta charset="%s">café'
    declared = mail(b"Content-Type: text/html; charset=utf-8\n", (body % "koi8-r").encode())
    silent = mail(b"Content-Type: text/html\n", (body % "utf-16").encode())
    assert text(declared) == text(silent) == "Offer\ncafé"


@pytest.mark.parametrize(
    "subject",
    [
        b"=?utf-8?B?Y2Fmww==?=\n =?UTF-8?Q?=A9?=",
        b"=?utf-8*fr?Q?caf=C3=A9?=",
        b"=?utf-8?Q?c?==?latin1?Q?af=E9?=",
        b"=?utf-8?B?Y2Fmw6k?=",
        b"=?UTF-8?b?Y2E?= =?utf-8?B?ZsOp0?=",
        b"c=?latin1?Q?af=E9?=",
        b"=?latin1?Q?caf\xe9?=",
    ],
)
def test_a_subject_is_decoded_as_mail_clients_do(subject):
    assert text(b"Subject: " + subject + b"\n\nbody") == "café\nbody"


def test_flowed_text_is_joined_where_it_says_so():
    flowed = b"Content-Type: text/plain; format=flowed; DelSp=Yes\n"
    assert text(mail(flowed, b"un \r\nbroken  \nwords\nend")) == "Offer\nunbroken words\nend"
    assert text(mail(b"", b"two \nwords")) == "Offer\ntwo \nwords"


@pytest.mark.parametrize("written", [b"<7@example.org> (added by mx)", b"(note)\n <7@example.org>"])
def test_a_comment_is_no_part_of_the_message_id(written):
    assert read_message(b"Message-ID: " + written + b"\nTo: a\n\nhi").id == "<7@example.org>"


def test_damaged_base64_behind_a_lone_carriage_return_is_read():
    raw = mail(b"\rContent-Transfer-Encoding: base64\n", b"x")
    assert text(raw).startswith("Offer")


def test_a_mail_is_read_up_to_a_million_lines():
    assert text(mail(body=b"start" + b"\n" * 1_000_000 + b"end")) == "Offer\nstart"


def mixed(boundary, body):
    return b"Content-Type: multipart/mixed; boundary=" + boundary + b"\n\n" + body


BASE64 = b"Content-Transfer-Encoding: base64\n\n"
QUOTED = b"Content-Transfer-Encoding: quoted-printable\n\n"
EMBEDDED = b"Content-Type: message/rfc822\n"
ONE_TWO = {
    "a boundary that starts with the outer one": mixed(
        b"a", b"--a\n" + mixed(b"a--in", b"--a--in\n\none\n--a--in--\n") + b"--a\n\ntwo\n--a--\n"
    ),
    "one boundary twice": mixed(b"a", b"--a\n" + mixed(b"a", b"--a\n\none\n--a--\n--a\n\ntwo")),
    "a semicolon": mixed(b'"a;b:c"', b"--a;b:c\n" + BASE64 + b"b25l\n--a;b:c\n\ntwo\n--a;b:c--"),
    "no semicolon after it": mixed(b"a charset=utf-8", b"--a\n" + BASE64 + b"b25lIHR3bw==\n--a--"),
    "a footer after base64": BASE64 + b"b25lIHR3bw==\n\n-- \nTo leave the list, write to us",
    "uuencode": b"Content-Transfer-Encoding: x-uuencode\n\nbegin 644 a\n%s`\nend\n"
    % binascii.b2a_uu(b"one two"),
    "a delivery status": b"Content-Type: message/delivery-status\n\none\n\ntwo",
    "a piece of a mail": b"Content-Type: message/partial; number=1\n\nSubject: one\n\ntwo",
    "a forwarded subject": EMBEDDED + b"\nSubject: one\n\ntwo",
    "a comment": mixed(b"a (b)", b"--a \t\n" + BASE64 + b"b25lIHR3bw==\n--a--\n"),
    "an encoded word": mixed(b'"=?utf-8?q?a?="', b"--=?utf-8?q?a?=\n\none two"),
    "a boundary in pieces": b"Content-Type: multipart/mixed; boundary*1=b;\n boundary*0=a\n\n"
    b"--ab\n\none two\n--ab--",
    "a preamble and an epilogue": mixed(b"a", b"before\n--a\n\none two\n--a--\nafter"),
    "no last boundaries": mixed(b"a", b"--a\n" + mixed(b"b", b"--b\n\none\n--a\n\ntwo")),
    "only a last boundary": mixed(b"a", b"one two\n--a--\n"),
    "an inner boundary that never comes": mixed(b"a", b"--a\n" + mixed(b"b", b"one\n--a\n\ntwo")),
    "parts with no blank line": mixed(b"a", b"--a\none\n--a\nContent-Type: text/plain\ntwo\n--a--"),
    "an empty part": mixed(b"a", b"--a\n--a\n\n--a\n\none two\n--a--"),
    "a digest": b"Content-Type: multipart/digest; boundary=a\n\n--a\n\nTo: x\n\none two\n--a--",
    "an embedded mail in base64": EMBEDDED + BASE64 + base64.b64encode(b"To: x\n\none two"),
    "an embedded mail that is quoted": EMBEDDED + QUOTED + b"To: x\n\no=\nne tw=6F",
    "an embedded mail from an mbox": EMBEDDED + b"\n>From x 1:00\n" + BASE64 + b"b25lIHR3bw==",
    "an international mail": b"Content-Type: message/global\n\nTo: x\n\none two",
    "a type with a comment": b"Content-Type: (a) text/html (b)\n\n<b>one</b> two",
    "a type with no semicolon": b"Content-Type: text/html charset=utf-8\n\n<b>one</b> two",
    "a type in quotes": b'Content-Type: "text/plain"\n\none two',
    "a space before a colon": b"Content-Transfer-Encoding : base64\n\nb25lIHR3bw==",
    "a faulty name": b"X B\xe4d: 1\n" + BASE64 + b"b25lIHR3bw==",
    "HTTP's header": b"Transfer-Encoding: base64\n\none two",
    "a header twice": b"Content-Type: text/plain\ncontent-type: image/gif\n\none two",
    "a charset in a name": b'Content-Type: text/plain; name="charset=utf-16"\n\none two',
    "padding after a soft break": QUOTED + b"o= \t\nne two",
    "a soft break with a lone CR": QUOTED + b"o=\rne two\n",
    "delsp in text that is not flowed": b"Content-Type: text/plain; delsp=yes\n\none \ntwo",
}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("case", ONE_TWO)
def test_awkward_mail_gives_all_of_its_text_and_nothing_else(case, line_end):
    assert text((HEAD + ONE_TWO[case]).replace(b"\n", line_end)).split() == ["Offer", "one", "two"]


@pytest.mark.parametrize(
    "body",
    [
        "one\n--cut here\ntwo\n--cut-----\nthree",
        "It said:\nContent-Transfer-Encoding: base64\nand no more",
        "a=?b " + "x" * 2000,
        "Content-Type: multipart/mixed\n" * 300 + "end",
    ],
    ids=["boundaries", "a header", "an encoded word", "many headers"],
)
def test_text_that_looks_like_mime_is_kept_as_it_is(body):
    assert text(multipart(b"\n" + body.encode())) == f"Offer\n{body}"


@pytest.mark.parametrize(
    "written",
    [
        "filename*=utf-8'fr'caf%C3%A9.pdf",
        "filename*0*=latin1''caf%E9;\n filename*1=.pdf",
        'filename="=?utf-8?B?Y2Fmw6kucGRm?="',
        "FILENAME = café.pdf; size=1",
    ],
)
def test_a_file_name_is_decoded(written):
    raw = multipart(f"Content-Disposition: Attachment; {written}\n\nsecret".encode())
    assert {"attachment:café", "attachment:.pdf"} <= tokens(raw)
    assert text(raw) == "Offer"


def test_headers_keep_their_order_whatever_their_case():
    hops = b"Received: from a.example by x\nreceived: from b.example by x\n"
    raw = hops + b"Received: from c.example by x\n" + mail(b"SUBJECT: Other\n")
    assert "received:c.example" in tokens(raw)
    assert text(raw) == "Offer\nBuy now"


@pytest.mark.parametrize(
    "raw",
    [
        mail(b"Subject: " + b"=?a?q?x?" * 100_000 + b"\n").replace(b"Subject: Offer\n", b""),
        mail(b"Content-Type: text/plain; " + b"a" * 500_000 + b"\n"),
        mail(QUOTED, b"=" + b" " * 500_000),
        nested(MAX_MIME_DEPTH) + b"\n--b1xx" * 200_000,
    ],
    ids=["words", "parameters", "soft break", "boundaries"],
)
def test_near_misses_take_linear_time(raw):
    started = time.process_time()
    read_message(raw)
    assert time.process_time() - started < 2
