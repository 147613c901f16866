"""Chat with GGUF models on your own machine, and see every token."""

import gc

# Before anything is imported. Few small collections speed start-up; a full one stalls the window, so it is rare.
gc.set_threshold(10_000, 2, 200)

__version__ = "0.1.0"
