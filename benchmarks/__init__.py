"""Speed and memory, measured through the real window. Run a module with `python -m benchmarks.NAME`."""
