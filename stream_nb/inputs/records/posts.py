"""Read the id and whole text of a post, as Twitter, X, Bluesky and Mastodon deliver it."""

from typing import Any

from stream_nb.inputs.columns import WRAPPER_NAMES
from stream_nb.inputs.flat_html import flat_text
from stream_nb.inputs.html_text import read_html
from stream_nb.inputs.records.json_objects import JsonObject, at_path, parse_exactly, text_at

Post = tuple[Any, str | None]  # a post's id (any JSON value, not yet a string) and its text

# Keys that show an object to be a post whose id or full text may not be under `id` and `text`.
POST_KEYS = frozenset(
    {"id_str", "full_text", "extended_tweet", "retweeted_status", "data", "note_tweet", "note_post"}
    | {"referenced_tweets", "referenced_posts", "did", "$type", "event", "account"}
)

_TWITTER_NOTICES = {
    "delete": "a delete notice",
    "limit": "a rate-limit notice",
    "scrub_geo": "a notice to delete locations",
    "status_withheld": "a notice of a withheld tweet",
    "user_withheld": "a notice of a withheld user",
    "disconnect": "a disconnect notice",
    "warning": "a stall warning",
    "errors": "an error notice",
}
NOTICE_KEYS = frozenset(_TWITTER_NOTICES)


def read_post(record: JsonObject, is_legacy: bool = False) -> Post:
    if "collection" in (commit := _bluesky_commit(record)):
        parts = [text_at(commit, key) or "" for key in ("did", "collection", "rkey")]
        return "at://" + "/".join(parts), text_at(commit, "record.text")
    if record.get("event") in ("update", "status.update") and "payload" in record:
        payload = record["payload"]
        status = parse_exactly(payload.encode()) if type(payload) is str else payload
        return _mastodon(status, is_legacy)
    if "account" in record and "content" in record:
        return _mastodon(record, is_legacy)
    return _tweet(record)


def describe_notice(record: JsonObject) -> str | None:
    """Describe a record without text, if it is one of the notices that streams mix with posts."""
    for key, notice in _TWITTER_NOTICES.items():
        if isinstance(record.get(key), dict | list) and not any(map(record.get, WRAPPER_NAMES)):
            return notice
    commit = _bluesky_commit(record)
    if "delete" in (record.get("event"), commit.get("operation")):
        return "a delete notice"
    if kind := text_at(commit, "collection", "kind", "$type"):
        return f"a Bluesky {kind[:60]!r} event"
    return None


def _tweet(record: JsonObject) -> Post:
    tweet = record
    if "text" not in record and isinstance(record.get("data"), dict):
        tweet = record["data"]
    # A retweet's own text is cut short even if `truncated` is false, so prefer the original's.
    original = tweet.get("retweeted_status") or _included_original(tweet, record)
    text = (_whole_text(original) if original else None) or _whole_text(tweet)
    return tweet.get("id_str") or tweet.get("id", record.get("id")), text


def _whole_text(tweet: Any) -> str | None:
    return text_at(
        tweet, "note_tweet.text", "note_post.text", "extended_tweet.full_text", "full_text", "text"
    )


def _included_original(tweet: JsonObject, response: JsonObject) -> JsonObject | None:
    """Return a retweet's original from the response's `includes`, or else the reference to it."""
    for reference in _objects(tweet.get("referenced_tweets") or tweet.get("referenced_posts")):
        if reference.get("type") in ("retweeted", "reposted"):
            included = at_path(response, "includes.tweets") or at_path(response, "includes.posts")
            same = (each for each in _objects(included) if each.get("id") == reference.get("id"))
            return next(same, reference)
    return None


def _objects(value: Any) -> list[JsonObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _bluesky_commit(event: JsonObject) -> JsonObject:
    """Return a Bluesky event's fields, which may be nested under `commit` or `payload`."""
    if "$type" in event and isinstance(event.get("payload"), dict):
        event = event["payload"]
    if "did" not in event or {"commit", "kind", "collection", "$type"}.isdisjoint(event):
        return {}
    return event | event["commit"] if isinstance(event.get("commit"), dict) else event


def _mastodon(status: Any, is_legacy: bool) -> Post:
    original = at_path(status, "reblog") or status
    html = text_at(original, "content")
    if html is None:
        return at_path(status, "id"), text_at(status, "text")
    warning = text_at(original, "spoiler_text") or ""
    text = flat_text(html) if is_legacy else read_html(html).text
    return status.get("id"), f"{warning}\n{text}".strip()
