"""Self-contained HTML pages, with each figure and table also as a file."""
