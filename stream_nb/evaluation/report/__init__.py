"""The HTML report: one page that holds its own pictures and runs no script."""
