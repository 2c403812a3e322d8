"""The API service: REST, the outbox relay and the console."""
