"""The chat as people read it."""
