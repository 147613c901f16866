"""Chat with GGUF models on your own machine, and see every token."""

import gc

# Set before anything is imported: collections slow start-up and stall the window, and we make few cycles.
gc.set_threshold(50_000, 10, 30)

__version__ = "0.1.0"
