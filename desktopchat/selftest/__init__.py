"""Proves that an installation works, with a model that it makes itself."""
