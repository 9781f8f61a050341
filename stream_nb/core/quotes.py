"""Tell a message's new text from its quoted history, signature and disclaimer.

These patterns are part of tokenizer 3, so a change to them needs a new tokenizer version. They
match UTF-8 bytes with only ASCII lower-cased, so a set such as `[ab]` must hold only ASCII. They
are tried at every line, so most alternatives start with a plain letter, which `re` rejects fastest.
"""

import re

from stream_nb.content import FIELD_BREAK

_COLON = r"(?::|：)"
_MARKED_LINES = r"(?:\n(?:\ *+\n){0,2}\ *+(?:>|＞).*+)++"
# A line that introduces a quote, such as "On Monday, Sam wrote:", or its last line if it wraps.
# In some languages Gmail omits the verb, so a line that ends "<sam@example.org>:" matches too.
# For speed, the line's end is checked for a colon first (0x9A is the last UTF-8 byte of "：").
_WROTE = rf"""
    (?=.{{0,240}}+(?<=[:\x9a\ ])(?<![^:\x9a\ ]\ )$)(?=.*{_COLON}\ *+$)
    .*?(?:wrote|writes|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|kirjoitti|napisał
        |napsal|írta|yazdı|написал|пишет|έγραψε|写道|寫道|작성|書きました|menulis|viết|كتب
        |\w>\ ?:).*+
"""
_WRAPPED_WROTE = rf"(?:on|am|le|el|em|il|op|den)\ (?=.{{0,40}}\d).{{0,160}}+\n{_WROTE}"
# "From:" and the next few headers of an earlier mail. An address or a time must be among them.
_HEADERS = rf"""
    (?:from|von|de|da|van|från|fra|od|От|Від|kimden|lähettäjä|feladó|Από|发件人|寄件者|差出人
        |보낸\ 사람|من|מאת|dari|từ)\*?\ ?{_COLON}(?=(?s:.){{0,300}}?(?:@|\d[:.]\d\d))
    .*+(?:\n.{{1,24}}?{_COLON}.*+){{2,5}}
"""
_RULED_HEADERS = rf"(?:_____|-----)[-_ ]*+\n[\s*]*+{_HEADERS}"
_SEPARATOR = r"""
    (?:--|\#\#-|begin\ )-*+.{0,20}?
    (?:original\ m|forwarded|ursprüngliche|weitergeleitete|origine|transféré|reenviado|encaminhada
        |mensaje\ original|mensagem\ original|inoltrato|oorspronkelijk|doorgestuurd|сходное
        |ересылаемое|原始邮件|转发|reply\ above|replied\ message).{0,60}+$
"""
_SIGN_OFFS = (
    "--|regards|best regards|kind regards|warm regards|with best regards|with kind regards"
    "|thanks and regards|thanks & regards|best wishes|sincerely|yours sincerely|yours faithfully"
    "|many thanks,|thanks,|thank you,|best,|cheers,|mit freundlichen grüßen|freundliche grüße"
    "|freundliche grüsse|viele grüße|beste grüße|cordialement|bien cordialement|saludos|un saludo"
    "|atentamente|atenciosamente|cordiali saluti|distinti saluti|met vriendelijke groet"
    "|med vänlig hälsning|med venlig hilsen|med vennlig hilsen|С уважением"
).replace(" ", r"\ ")
_SENT_FROM = r"""
    (?:sent\ from\ (?:my|yahoo|outlook|mail)|get\ outlook\ for|von\ meinem\ .{1,30}gesendet
        |envoyé\ de\ mon|enviado\ (?:desde\ mi|do\ meu)|inviato\ da\ |Отправлено\ (?:с|из)[ ]
        |发自我的
    ).{0,40}+$
"""
_DISCLAIMER = r"""
    (?:c(?=onfidential)|disclaimer|notice|legal\ notice|important(?::|\ notice)
        |th(?:is|e)\ (?:e-?mail|electronic|message|communication|transmission|information|content)
        |diese\ (?:e-?mail|nachricht)|ce\ (?:message|courriel|e-?mail)|dit\ bericht
        |est[ae]\ (?:mensa|correo|e-?mail)|quest[ao]\ (?:messaggio|e-?mail)
    )(?=(?s:.){0,300}?(?:onfiden|privileged|vertraulich|riservat|vertrouwelijk|solely))
    (?=(?s:.){0,400}?(?:intended|recipient|addressee|adressat|empf|destina|geadresseerde))
"""
# Finds quoted text. A quote whose lines begin with ">" ends at the last such line. For a quote
# without ">" marks, only the start is matched, and the quote runs to the end of the text.
_QUOTE = re.compile(
    rf"""\n[\ *]*+(?=.)(?:
        (?:>|＞).*+(?:{_MARKED_LINES})?(?P<marked>)
        |(?:{_SIGN_OFFS})[,.]?\ *+$|{_SENT_FROM}|{_DISCLAIMER}|{_HEADERS}|{_RULED_HEADERS}
        |(?:{_SEPARATOR}(?:\n[\s*]*+{_HEADERS})?|{_WRAPPED_WROTE}|{_WROTE})
            (?P<introduced>{_MARKED_LINES})?
    )""".encode(),
    re.MULTILINE | re.VERBOSE,
)
# Matches text with no words of the sender's own: at most a "Fwd:" or "Re:" subject line.
_NOTHING_NEW = re.compile(rb"(?:\n(?:fwd?|re|wg|aw|tr|rv|enc) ?:.*+)?[^a-z0-9\x80-\xff]*+")
# The journal stores control characters as spaces, and the stored text must split in the same way.
_CONTROLS_AS_SPACES = bytes(32 if byte < 32 and byte != 10 else byte for byte in range(256))
_FIELD_BREAK = FIELD_BREAK.encode()


def split_quotes(text: bytes) -> tuple[bytes, bytes]:
    r"""Return the new text, with spaces in place of the quoted text, and the quoted text.

    >>> split_quotes(b"Hello\n> Hi\nStill late\n-- \nSam")
    (b'Hello     \nStill late', b'\n> Hi\n-- \nSam')
    """
    fields, quoted = [], []
    for field in text.translate(_CONTROLS_AS_SPACES).split(_FIELD_BREAK):
        # `_QUOTE` is quick because it matches only from a line break, so give the first line one.
        lines = b"\n" + field
        new = bytearray(lines)
        for start, end in _quoted_spans(lines.lower()):
            quoted.append(lines[start:end])
            new[start:end] = b" " * (end - start)
        fields.append(new[1:])
    return _FIELD_BREAK.join(fields).rstrip(), b"".join(quoted)


def _quoted_spans(lines: bytes) -> list[tuple[int, int]]:
    """Find the quoted parts of one of a message's text fields.

    If the sender forwarded a text and added nothing, that text does not count as quoted.
    """
    spans: list[tuple[int, int]] = []
    at, is_bare, has_marks = 0, True, False
    for found in _QUOTE.finditer(lines):
        is_bare = is_bare and bool(_NOTHING_NEW.fullmatch(lines, at, found.start()))
        at, has_marks = found.end(), has_marks or bool(found.lastgroup)
        if not found.lastgroup and (has_marks or not is_bare):
            return [*([] if is_bare else spans), (found.start(), len(lines))]
        spans.append(found.span())
    return [] if is_bare and _NOTHING_NEW.fullmatch(lines, at) else spans
