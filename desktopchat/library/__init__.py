"""Model files: their headers, where they are, and getting more."""
