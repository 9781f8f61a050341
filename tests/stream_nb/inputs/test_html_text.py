import time

import pytest

from stream_nb.inputs.html_text import html_to_text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<style>p {color: red}</style><p>one</p><SCRIPT>a<b</SCRIPT>two", "one two"),
        ("fr<b>e</b><!-- a > b -->e<br>gift<td>now", "free gift now"),
        ('<a title="a > b" href=x>link</a>', "link"),
        ("1 < 2 and 3 > 2", "1 < 2 and 3 > 2"),
        ("AT&amp;T &#102;ree &lt;b&gt;", "AT&T free <b>"),
        ("&#" + "0" * 5000 + "102;ree", "free"),
        ("&#" + "9" * 5000 + ";", "\ufffd"),
        ("&#xd83d;", "\ufffd"),
    ],
    ids=range(8),
)
def test_the_text_is_what_a_reader_sees(markup, text):
    assert html_to_text(markup) == text


def test_text_that_looks_like_a_reference_stays_escaped_for_the_tokenizer():
    assert html_to_text("write &amp;lt; or &amp;#60;") == "write &amp;lt; or &amp;#60;"


@pytest.mark.parametrize(
    "piece", ["<div>", "<b x=1><p>", "<a ", '<a b="', "<!--", "<style", "<title>", "&a"]
)
def test_unclosed_markup_takes_linear_time(piece):
    started = time.process_time()
    assert html_to_text("seen " + piece * 100_000).startswith("seen")
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>Hi</p><script-x>buy pills", "Hi buy pills"),
        ("<p>Hi</p><style:x>buy pills", "Hi buy pills"),
        ("<script>a</script-x>b</script >buy pills", "buy pills"),
        ("bu<p-x>y pills", "buy pills"),
        ("<textarea><script>buy</textarea>pills", "<script>buy pills"),
        ("<title>Hi<!--</title>buy pills", "Hi buy pills"),
        ("<iframe><p>Hi<style></iframe>buy pills", "Hi buy pills"),
    ],
)
def test_only_real_scripts_styles_and_comments_hide_text(markup, text):
    assert html_to_text(markup) == text
