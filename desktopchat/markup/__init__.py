"""Markdown, code and maths as data that a view can draw."""
