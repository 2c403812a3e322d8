"""An agent's own metrics: what only its machine can see."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)

PREPARING = Histogram(
    "fairshare_agent_prepare_seconds", "The prepare call and the image pull of an attempt.", buckets=_SECONDS
)
SANDBOXES = Gauge("fairshare_agent_containers", "Containers that this agent is running.")
HANDED_BACK = Counter("fairshare_agent_handed_back_total", "Jobs handed back because they could not start.")
SAMPLED = Counter("fairshare_agent_sampled_attempts_total", "Attempts whose CPU time is not exact.")
