"""The dispatcher service: agents' streams and the rounds that serve them."""
