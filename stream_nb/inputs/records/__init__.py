"""One record of a topic: a message or feedback, as JSON, mail or plain text."""
