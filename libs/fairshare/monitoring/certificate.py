"""When this process's own certificate runs out."""

import math
from pathlib import Path

from prometheus_client import Gauge

_EXPIRY = Gauge("fairshare_certificate_expiry_timestamp_seconds", "When this process's certificate expires.")


def watch_certificate(path: Path) -> None:
    """The file is read at each scrape, as it can be renewed in place."""
    _EXPIRY.set_function(lambda: _expiry_seconds(path))


def _expiry_seconds(path: Path) -> float:
    from cryptography import x509  # Slow to import, and a process that nobody scrapes does not need it.

    try:
        return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc.timestamp()
    except (OSError, ValueError):
        return math.nan
