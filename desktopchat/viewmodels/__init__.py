"""The state behind the window. QtCore only."""
