"""The teacher: a language model that is asked about the messages that the scorers cannot answer.

`deferred` is how a scorer hands a message over, and `service` is the consumer that takes it.
`asking` decides when to call, `chat` makes one call, and `usage` keeps the daily cap.
"""
