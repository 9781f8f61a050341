import json
import time
import tracemalloc

import pytest

from stream_nb.content import text_of
from stream_nb.inputs.files.formats import read_files
from stream_nb.inputs.html_text import field_text, read_html
from stream_nb.inputs.records.messages import read_message, read_messages
from stream_nb.inputs.records.writing import message_record
from stream_nb.inputs.settings import FileOptions, InputSettings


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<style>p {color: red}</style><p>one</p><SCRIPT>a<b</SCRIPT>two", "one\ntwo"),
        ("fr<b>e</b><!-- a > b -->e<br>gift", "free\ngift"),
        ("<table><tr><td>a<td>b<tr><th>c<TD>d</table><ul><li>e<li>f</ul>", "a b\nc d\ne\nf"),
        ("<font><p>a\n b</p>c<center>d</center></font><pre>e\nf</pre>", "a b\nc\nd\ne\nf"),
        ('<a title="a > b" href=x>link</a>', "link"),
        ("1 < 2 and 3 > 2", "1 < 2 and 3 > 2"),
        ("AT&amp;T&nbsp;&#102;ree &lt;b&gt;", "AT&T free <b>"),
        ("&#" + "0" * 5000 + "102;ree", "free"),
        ("&#xd83d;", "\ufffd"),
        ("write &amp;lt; or &amp;#60;", "write &amp;lt; or &amp;#60;"),
        ("fr<div hidden>x<br></div>ee<font color=white>x</font>gift", "free gift"),
        ("<p>Hi</p><script-x>buy pills", "Hi\nbuy pills"),
        ("<script>a</script-x>b</script >buy pills", "buy pills"),
        ("<textarea><script>buy</textarea>pills", "<script>buy\npills"),
        ("<title>Hi<!--</title>buy pills", "buy pills"),
        ("<iframe><p>Hi<style></iframe><frameset>buy pills", "buy pills"),
        ("a\0>b<svg>\0&#0;>c", "a>b\ufffd\ufffd>c"),
    ],
    ids=range(17),
)
def test_the_text_is_what_a_reader_sees(markup, text):
    assert read_html(markup).text == text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (
            "<blockquote type=cite>a<br>b<blockquote>c</blockquote></blockquote>d",
            "> a\n> b\n> c\nd",
        ),
        ('<div class="gmail_quote"><div>Jo wrote:</div>a</div>b', "> Jo wrote:\n> a\nb"),
        ('<div class="x yahoo_quoted">a</div>', "> a"),
        ('<div class="moz-cite-prefix">Jo wrote:</div>', "> Jo wrote:"),
        ('<hr><div id="x_divRplyFwdMsg">From: Jo</div><div>a</div>', "> From: Jo\n> a"),
        ('<div style="border-top:solid #E1E1E1 1.0pt;padding:3.0pt 0in">a</div>b', "> a\n> b"),
        ('<div class="gmail_signature">Jo</div>', "-- \nJo"),
        (
            '<span class="gmail_signature_prefix">-- </span><div class="gmail_signature">Jo',
            "-- \nJo",
        ),
        ('<pre class="moz-signature">-- \nJo</pre>', "-- \nJo"),
        ('<div id="Signature">Jo</div>', "-- \nJo"),
        ('<div class="gmail_signature"></div><div id="gmail_quote" hidden></div>a', "a"),
        ('<div id="appendonsend"></div>a', "> a"),
        ('<div id="divRplyFwdMsg" hidden></div>a', "a"),
    ],
)
def test_quotes_and_signatures_are_written_as_in_plain_text(markup, text):
    assert read_html(f"<p>New</p>{markup}").text == f"New\n{text}"


def styled(style, inner="WORD", tag="div"):
    return f'<{tag} style="{style}">{inner}</{tag}>'


def sheet(css, body='<p id="b" class="a">WORD</p>'):
    return f"<style>{css}</style>{body}"


HIDING_STYLES = """
display:none
DISPLAY : None !important; display:block
display:/* ; */none
d\\69splay:n\\6f ne
visibility:hidden
visibility:collapse
opacity:0
opacity:.01
opacity:0%
filter:opacity(0)
font-size:0
font-size:1px
font-size:.05em
font-size:1%
font:0/0 a
color:#fff
color:rgb(254, 254, 254)
color:hsl(0 0% 100%)
color:transparent
color:rgba(0,0,0,0)
color:navy;background:#000080
background-color:black
max-height:0;overflow:hidden
width:0px;overflow:hidden
height:1px;width:1px;overflow:hidden;padding:0
position:absolute;left:-9999px
position:absolute;top:-999em
position:fixed;left:200vw
position:relative;right:5000px
margin-left:-5000px
margin:0 0 0 -100in
text-indent:-9999px
transform:scale(0)
transform:translateX(-9999px)
position:absolute;clip:rect(0, 0, 0, 0)
clip-path:inset(100%)
content-visibility:hidden
"""
HIDDEN = [
    *map(styled, HIDING_STYLES.strip().splitlines()),
    "<p hidden>WORD</p>",
    styled("position:absolute;left:-9999px") + styled("color:white"),
    "<dialog>WORD</dialog>",
    "<font color=FFFFFF><b>WORD</b></font>",
    "<table bgcolor=red><tr><td><font color=#f00>WORD</font></table>",
    "<font color=red><table bgcolor=red><tr><td><font color=red>WORD</table></font>",
    styled("color:red", styled("background:red")),
    styled("display:none", styled("display:block;visibility:visible")),
    styled("opacity:0", styled("opacity:1")),
    styled("opacity:.2", styled("opacity:.2")),
    styled("font-size:0", styled("font-size:2em")),
    styled("display:none", "<div>a</div></span>WORD"),
    styled("color:white", "<a name=top>WORD</a>"),
    sheet(".a {display:none}"),
    sheet("<!-- i, #b {font-size:0} -->"),
    sheet("body > p[class^=a]:not(.c) {color:white}"),
    sheet("#b {display:none} .a {display:block}"),
    sheet(".a {display:none !important}", '<p class=a style="display:block">WORD</p>'),
    sheet(".a {height:0} p {overflow:hidden}"),
    sheet("@media screen and (min-width: 1px) {.a {display:none}}"),
    sheet(".a {display:none} @media print {.a {display:block}}"),
    sheet("@import 'x'; i {content:'}'} .a {opacity:0}"),
    "<p class=a>WORD</p>" + sheet(".a {visibility:hidden}", ""),
]
SHOWING_STYLES = """
display:none;display:block
display:block!important;display:none
display:nonesuch
x-display:none
/* display:none */
content:';display:none;'
a:b(((;display:none;)))
font-size:0;font:16px serif
font-size:-1px
font-size:0nonesuch
font:0 1
background:inherit
color:white;position:absolute
font:0
opacity:0.5
height:0
height:0;overflow:hidden;min-height:2em
height:0;overflow:hidden;padding-bottom:2em
left:-9999px
margin-left:-9999px;padding-left:9999px
color:white;background:black
color:white;background:linear-gradient(red, blue)
color:white;text-shadow:0 0 2px black
color:transparent;background:red;background-clip:text
font-size:1px;zoom:16
transform:scale(0.9)
display:none;all:initial
mso-hide:all
"""
SHOWN = [
    *map(styled, SHOWING_STYLES.strip().splitlines()),
    styled("visibility:hidden", styled("visibility:visible")),
    styled("font-size:0", styled("font-size:14px")),
    styled("font-size:1px", styled("font-size:1600%")),
    styled("font-size:0", "<font size=3>WORD</font>"),
    styled("font-size:0", "<table><tr><td>WORD</table>"),
    styled("color:white", styled("color:black")),
    styled("color:white", "<a href=#>WORD</a>"),
    styled("color:white", "<button>WORD</button>"),
    styled("background:black", styled("color:white")),
    styled("max-height:0;overflow:hidden", tag="span"),
    styled("height:0;overflow:hidden", styled("position:fixed")),
    styled("position:relative;left:-900px", styled("position:relative;left:900px")),
    styled("text-indent:-9999px", "a<br>WORD"),
    styled("display:block", tag="title"),
    styled("transform:scale(0)", tag="span"),
    styled("font-size:2px", "<big>" * 9 + "WORD"),
    styled("background:black", styled("height:0;background:white;color:white")),
    styled("background:black;height:50px", "") + styled("margin-top:-50px;color:white"),
    styled("position:fixed;inset:0;z-index:-1;background:black", "") + styled("color:white"),
    "<font color=white><table><tr><td>WORD</table>",
    "<font color=transparent>WORD</font>",
    "<font color='rgb(255,255,255)'>WORD</font>",
    "<p hidden style='display:block'>WORD</p>",
    "<p hidden>a<p>WORD",
    "<div bgcolor=black>WORD</div>",
    "<table hidden>WORD</table>",
    "<dialog open>WORD</dialog>",
    "<body bgcolor=black text=white>WORD",
    "<noscript>WORD</noscript>",
    sheet(".a {display:none} #b {display:block}"),
    sheet(".a {display:none}", '<p class=a style="display:block">WORD</p>'),
    sheet("#c, p {display:none} .a {display:block}"),
    sheet(".a, :nonesuch {display:none}"),
    sheet(".a:hover, .a i, .ab {display:none}"),
    sheet("@media print {.a {display:none}}"),
    sheet("@media (max-width: 400px) {.a {display:none}}"),
    sheet(".a {display:none} @media (min-width: 500px) {.a {display:block}}"),
    sheet("@supports (a: b) {.a {display:none}}"),
    sheet(".a {font-size:0} .a::first-line {font-size:16px}"),
    sheet(".a {opacity:0; animation:k 0s forwards} @keyframes k {to {opacity:1}}"),
    sheet("/* .a {display:none} */"),
    "<style media=print>p {display:none}</style><p>WORD",
    "<style type=text/x>p {display:none}</style><p>WORD",
    "<template><style>p {display:none}</style></template><p>WORD",
]


@pytest.mark.parametrize("markup", HIDDEN)
def test_hidden_text_is_left_out(markup):
    page = read_html(f"<div>before</div>{markup}<div>after</div>")
    assert (page.text.split(), page.hides_text) == (["before", "after"], True)


@pytest.mark.parametrize("markup", SHOWN)
def test_visible_text_is_never_left_out(markup):
    assert "WORD" in read_html(markup).text


def test_a_style_sheet_too_large_to_apply_hides_nothing_and_is_reported():
    rules = "".join(f"p:not(.c{n}) {{color: white}}" for n in range(5000))
    page = read_html(sheet(rules, "<p>a" * 5000))
    assert (page.text.count("a"), page.hides_text) == (5000, True)


@pytest.mark.parametrize(
    "piece", ["<div>", "<b x=1><p>", "<a ", '<a b="', "<!--", "<style", "<title>", "&a"]
)
def test_unclosed_markup_takes_linear_time(piece):
    started = time.process_time()
    assert read_html("seen " + piece * 100_000).text.startswith("seen")
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "piece", ["<table><td>", "<blockquote>a", "<i hidden>a", "<style>a{", "<font color=white>a<p>"]
)
def test_unclosed_tables_quotes_and_styles_take_linear_time(piece):
    started = time.process_time()
    assert read_html("seen " + piece * 50_000).text.startswith("seen")
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    "text",
    [
        "a <b and c> d",
        "<3 you >_<",
        "<b and c> d",
        "if a<b and b>c",
        "Jo <jo@example.org> wrote:\n> <p> means what?",
        "why does <script>go()</script> run before </body>?",
        "win <!-- cash --> <br>",
    ],
)
def test_text_that_is_not_html_stays_as_it_is(text):
    assert field_text(text) == text


def test_prose_with_a_few_tags_keeps_its_lines():
    assert field_text("It is <b>late</b>.<br />Why?\n> It left") == "It is late.\nWhy?\n> It left"


def test_html_that_begins_with_text_may_have_some_unusual_tags():
    assert field_text("Hi,<div><b>lost</b> <st1:place>bag</st1:place></div>") == "Hi,\nlost bag"


def test_html_in_a_field_is_read_as_in_a_mail(tmp_path):
    markup, text = (
        "<div>Lost <b>bag</b></div><p hidden>x<blockquote>Hi</blockquote>",
        "Lost bag\n> Hi",
    )
    record = json.dumps({"body": markup}).encode()
    (table := tmp_path / "a.csv").write_text(f"id,text\n1,{markup}\n")
    assert read_message(b"Content-Type: text/html\n\n" + markup.encode()).content.text == text
    assert read_message(record).content == read_message(markup.encode()).content == text
    assert read_message(record, InputSettings(text_path="body")).content == text
    assert read_messages([record] * 2)[1] == [text] * 2
    assert [row.content for row in read_files([table], FileOptions(), "messages")] == [text]


@pytest.mark.parametrize(
    "raw", [b"<p>Type &lt;b&gt;it&lt;/b&gt;</p>", b"Subject: <b>Hi</b>\n\n<p hidden>plain</p>"]
)
def test_a_text_that_we_wrote_is_not_read_as_html_again(raw):
    content = read_message(raw).content
    assert "b>" in text_of(content)
    assert read_message(message_record(None, content, None, InputSettings())).content == content


def test_a_stream_of_huge_styles_does_not_fill_the_memory():
    tracemalloc.start()
    try:
        for n in range(40):
            assert read_html(f'<p style="top:{n}px;content:{"x" * 1_000_000}">Hi').text == "Hi"
        assert tracemalloc.get_traced_memory()[0] < 15_000_000
    finally:
        tracemalloc.stop()
