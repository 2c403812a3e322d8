"""A dispatcher's own metrics. Those of its rounds are in `store.rounds.journal`."""

from prometheus_client import Counter, Gauge

STALE_REPORTS = Counter(
    "fairshare_stale_reports_total", "Agents' reports that were rejected because their attempt had ended."
)
STREAMS = Gauge("fairshare_agent_streams", "Agents that are connected to this dispatcher.")
