"""Plain data and errors that every layer shares."""
