"""Plain data and errors that every layer shares. Standard library only."""
