"""What turns a request into events, and the pool that shares the machine between them."""
