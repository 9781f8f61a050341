"""`replay`: evaluating on the topics' history, with the production logic and only read access.

A replay has two passes. The first runs the learner's `Decisions` over the messages and feedback,
and records a `Timeline`: each message, and what was learned between one message and the next. After
that pass, each message's final label is known. In the second, each model being compared (a
"candidate") plays the timeline back, and its answers are judged against those final labels.
"""
