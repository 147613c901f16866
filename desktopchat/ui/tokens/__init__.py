"""The chat as the model reads it."""
