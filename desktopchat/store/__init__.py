"""Everything the user keeps, in one SQLite database."""
