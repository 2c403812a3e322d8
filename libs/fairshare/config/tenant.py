"""A tenant's plan. A limit that is left out comes from its tier or from the policy."""

from fairshare.config.fields import Count, Model, Name, Seconds
from fairshare.config.policy import Weight


class TenantSettings(Model):
    tier: Name
    multiplier: Weight = 1
    max_running: Count | None = None
    max_queued: Count | None = None
    max_inflight_cpu_seconds: Seconds | None = None
    paused: bool = False
