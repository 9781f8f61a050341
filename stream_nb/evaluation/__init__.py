"""Judging a model's answers against true labels. docs/evaluation.md defines the figures.

Files and replayed topics both become a `Contest`: batches of messages, and one or two sides that
answer them. `judging` runs it and keeps tallies, never the messages.
"""
