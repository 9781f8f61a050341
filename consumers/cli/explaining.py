"""Printing the results of `explain` and `inspect` for a person to read."""

from rich.table import Table
from rich.text import Text

from stream_nb import terminal
from stream_nb.explanation import Explanation, Feature, Span, Summary
from stream_nb.labels import Label

_FOR = ["on #1d4023", "on #1f6b2e", "bold on #1f9138"]
_AGAINST = ["on #4a2020", "on #7d2626", "bold on #b02a2a"]
_SHOWN_CHARS = 4000


def show_explanation(why: Explanation, top: int, by_feature: bool) -> None:
    out = terminal.console()
    if why.favoured is None or why.rival is None:
        out.print("The model has fewer than two classes, so there is nothing to explain.")
        return
    ranked = sorted(why.probabilities.items(), key=lambda item: -item[1])
    odds = ", ".join(f"{label} {probability:.1%}" for label, probability in ranked[:5])
    answer = "no label" if why.label is None else why.label
    out.print(Text.assemble((terminal.plain(answer), "bold"), terminal.plain(f"  ({odds})")))
    if why.unfamiliar:
        doubt = f"This is unfamiliar: it has little in common with the examples of {ranked[0][0]}."
        out.print(terminal.plain(doubt))
    out.print()
    strongest = max((abs(span.push) for span in why.spans), default=0) or 1
    for name, spans in (why.fields or {"": why.spans}).items():
        out.print(
            Text.assemble((name and terminal.plain(f"{name}: "), "bold"), _shaded(spans, strongest))
        )
    if out.color_system:
        out.print(terminal.plain(f"green: for {why.favoured}; red: for {why.rival}"), style="dim")
    out.print()
    out.print((_feature_table if by_feature else _phrase_table)(why, why.favoured, why.rival, top))


def _phrase_table(why: Explanation, a: Label, b: Label, top: int) -> Table:
    def row(name: str, push: float) -> list[object]:
        return [name, "" if not round(push, 3) else a if push > 0 else b, f"{push:+.3f}"]

    rows = [row(f'"{p.text}"' if p.in_text else p.text, p.push) for p in why.phrases[:top]]
    if rest := why.phrases[top:]:
        rows.append(row(f"{len(rest)} more", sum(phrase.push for phrase in rest)))
    rows.append(row("log prior ratio", why.log_prior_ratio))
    rows.append(row("in all", why.scores[a] - why.scores[b]))
    return terminal.table(["evidence", "supports", "push"], rows, text=2)


def _feature_table(why: Explanation, a: Label, b: Label, top: int) -> Table:
    # Show the `top` features, and also any evidence not based on counts, such as an encoder's.
    shown = [f for rank, f in enumerate(why.features) if rank < top or not _is_counted(f)]
    rows = [_row(feature, a, b) for feature in shown]
    if rest := [f for f in why.features[top:] if _is_counted(f)]:
        rows.append([f"{len(rest)} more features", "", f"{sum(f.push for f in rest):+.3f}"])
    rows.append(["log prior ratio", "", f"{why.log_prior_ratio:+.3f}"])
    rows.append([f"{a} over {b}", "", f"{why.scores[a] - why.scores[b]:+.3f}"])
    return terminal.table(["feature", "group", "push", "λ", a, b], rows, text=2)


def _is_counted(feature: Feature) -> bool:
    return any(feature.counts.values())


def _row(feature: Feature, a: Label, b: Label) -> list[object]:
    group = f"{feature.group} in {feature.field}" if feature.field else feature.group
    row: list[object] = [feature.name, group, f"{feature.push:+.3f}"]
    if _is_counted(feature):
        row += [f"{feature.log_ratio:+.3f}", feature.counts[a], feature.counts[b]]
    return row


def _shaded(spans: list[Span], strongest: float) -> Text:
    text = Text()
    for span in spans:
        if len(text) > _SHOWN_CHARS:
            return text.append(" …")
        level = min(int(4 * abs(span.push) / strongest + 0.5), 3)
        shades = _FOR if span.push > 0 else _AGAINST
        text.append(terminal.plain(span.text), f"white {shades[level - 1]}" if level else None)
    return text


def show_summary(summary: Summary) -> None:
    out = terminal.console()
    classes = [(c, f"{n:,}", f"{summary.priors[c]:.1%}") for c, n in summary.examples.items()]
    out.print(terminal.table(["class", "examples", "prior"], classes))
    if summary.log_prior_ratio is not None:
        a, b = summary.examples
        out.print(terminal.plain(f"log prior ratio, {a} over {b}: {summary.log_prior_ratio:+.3f}"))
    groups = [
        (group, f"{size:,}", *(f"{weight:.2f}" for weight in summary.weights[group].values()))
        for group, size in summary.features.items()
    ]
    kinds = next(iter(summary.weights.values()), {})
    out.print()
    out.print(terminal.table(["group", "features", *kinds], groups))
    for label, words in summary.strongest.items():
        rows = [
            (
                w.name,
                f"{w.log_ratio:+.3f}",
                w.counts[label],
                sum(w.counts.values()) - w.counts[label],
            )
            for w in words
        ]
        out.print()
        out.print(terminal.table([f"strongest for {label}", "λ", "here", "elsewhere"], rows))
