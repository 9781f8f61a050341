"""Choosing what people should label, and finding doubtful labels and new kinds of message."""
