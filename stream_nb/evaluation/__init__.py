"""Judging a model's answers against true labels. docs/evaluation.md defines the figures.

Files and replayed topics both become an `Evaluation`. The module `run` carries it out, keeping
running totals rather than messages, and the module `output` shows the result.
"""
