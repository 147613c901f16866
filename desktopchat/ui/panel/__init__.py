"""The settings beside a chat."""
