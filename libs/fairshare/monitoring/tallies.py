"""Counters and histograms for paths where a microsecond counts.

prometheus_client's own take two locks for each labelled update. These take none, because they are
updated and scraped on one event loop. They count milliseconds where Prometheus is shown seconds.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

Labels = tuple[str, ...]

QUICK_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Counts(Collector):
    """Add to `values[labels]`. The sum is shown divided by `per_unit`."""

    def __init__(self, name: str, meaning: str, labels: Sequence[str], per_unit: int = 1) -> None:
        self._name, self._meaning, self._labels, self._per_unit = name, meaning, labels, per_unit
        self.values: defaultdict[Labels, int] = defaultdict(int)
        REGISTRY.register(self)

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(labels, value / self._per_unit)
        yield family


class Durations(Collector):
    def __init__(
        self, name: str, meaning: str, labels: Sequence[str] = (), seconds: Sequence[float] = QUICK_SECONDS
    ) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._bounds = [*(str(float(bound)) for bound in seconds), "+Inf"]
        self._bounds_ms = [bound * 1000 for bound in seconds]
        # Each bucket's count, then the sum.
        self._rows: defaultdict[Labels, list[float]] = defaultdict(lambda: [0] * (len(seconds) + 2))
        REGISTRY.register(self)

    def declare(self, labels: Labels) -> None:
        """Show the series at zero, since a rate misses whatever was counted before the first scrape."""
        self._rows[labels]

    def observe(self, labels: Labels, elapsed_ms: float) -> None:
        row = self._rows[labels]
        row[bisect_left(self._bounds_ms, elapsed_ms)] += 1
        row[-1] += elapsed_ms

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, (*counts, sum_ms) in self._rows.items():
            family.add_metric(labels, list(zip(self._bounds, accumulate(counts), strict=True)), sum_ms / 1000)
        yield family
