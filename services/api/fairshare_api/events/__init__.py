"""All that reads the outbox: waiting for a job, event streams and webhooks. Also logs."""
