"""Readers that turn messages, feedback and files into ids, content and labels."""
