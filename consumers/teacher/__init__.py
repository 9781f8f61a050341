"""The teacher: a language model that is asked about the messages that the scorers cannot answer.

`deferred` copies such messages to a topic, and `service` is the consumer of that topic. `asking`
decides when to call the teacher, `chat` makes the calls, and `usage` enforces the daily cap.
"""
