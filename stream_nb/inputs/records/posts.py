"""The id and the whole text of a post, as Twitter, X, Bluesky and Mastodon deliver it."""

from typing import Any

from stream_nb.inputs.html_text import html_to_text
from stream_nb.inputs.records.json_objects import JsonObject, at_path, parse_exactly, text_at

Post = tuple[Any, str | None]  # the id, still a JSON value, and the text

# A record with a `text` and none of these keys holds its whole text there.
POST_KEYS = frozenset(
    {"id_str", "full_text", "extended_tweet", "retweeted_status", "note_tweet", "includes"}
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


def read_post(record: JsonObject) -> Post:
    if "did" in record and "commit" in record:
        return _bluesky(record)
    if record.get("event") in ("update", "status.update") and "payload" in record:
        payload = record["payload"]
        return _mastodon(parse_exactly(payload.encode()) if type(payload) is str else payload)
    if "account" in record and "content" in record:
        return _mastodon(record)
    return _tweet(record)


def describe_notice(record: JsonObject) -> str | None:
    """What a record without text is, if it is one of the notices that streams mix with posts."""
    for key, notice in _TWITTER_NOTICES.items():
        if isinstance(record.get(key), dict | list):
            return notice
    if "delete" in (record.get("event"), at_path(record, "commit.operation")):
        return "a delete notice"
    if "did" in record and (kind := text_at(record, "commit.collection", "kind")):
        return f"a Bluesky {kind[:60]!r} event"
    return None


def _tweet(record: JsonObject) -> Post:
    tweet = record
    if "text" not in record and isinstance(record.get("data"), dict):
        tweet = record["data"]
    # A retweet's own text is cut short, whatever `truncated` says.
    original = tweet.get("retweeted_status") or _included_original(tweet, record)
    text = (_whole_text(original) if original else None) or _whole_text(tweet)
    return tweet.get("id_str") or tweet.get("id", record.get("id")), text


def _whole_text(tweet: Any) -> str | None:
    return text_at(tweet, "note_tweet.text", "extended_tweet.full_text", "full_text", "text")


def _included_original(tweet: JsonObject, response: JsonObject) -> JsonObject | None:
    for reference in _objects(tweet.get("referenced_tweets")):
        if reference.get("type") == "retweeted":
            included = _objects(at_path(response, "includes.tweets"))
            original_id = text_at(reference, "id")
            return next((each for each in included if each.get("id") == original_id), None)
    return None


def _objects(value: Any) -> list[JsonObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _bluesky(event: JsonObject) -> Post:
    parts = [text_at(event, path) or "" for path in ("did", "commit.collection", "commit.rkey")]
    return "at://" + "/".join(parts), text_at(event, "commit.record.text")


def _mastodon(status: Any) -> Post:
    original = at_path(status, "reblog") or status
    html = text_at(original, "content")
    if html is None:
        return at_path(status, "id"), text_at(status, "text")
    warning = text_at(original, "spoiler_text") or ""
    return status.get("id"), f"{warning}\n{html_to_text(html)}".strip()
