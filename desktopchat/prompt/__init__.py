"""From messages to token ids, and from token ids back to a reply."""
