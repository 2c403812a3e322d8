"""What the services share of metrics, probes and tracing."""
