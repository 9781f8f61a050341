"""Judging a model's answers against true labels. docs/evaluation.md defines the figures.

Files and replayed topics both become an `Evaluation`. `run` goes through it and keeps tallies,
never the messages, and `output` shows the result.
"""
