"""The chat service: the only writer of chats, with the only turn loop. It knows no Qt."""
