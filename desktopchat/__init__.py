"""Chat with GGUF models on your own machine, and see every token."""

__version__ = "0.1.0"
