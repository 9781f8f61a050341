"""Files, folders and archives, as rows."""
