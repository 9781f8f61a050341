"""A broker for one machine: topics as SQLite tables, one partition each."""
