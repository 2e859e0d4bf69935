"""Counts and latencies of a run, in a fixed amount of memory."""

import math

import numpy as np

SHORTEST_MS, BINS, BIN_RATIO = 0.01, 2000, 1.01
"""The latency histogram's bins are 1% apart, and so reach from 0.01 ms to over an hour."""


class Stats:
    def __init__(self) -> None:
        self.published = self.interpolated = 0
        self.last_latency_ms = 0.0
        self._histogram = np.zeros(BINS, np.int64)

    def count(self, latency_s: float) -> None:
        self.published += 1
        self.last_latency_ms = 1000 * latency_s
        self._histogram[min(BINS - 1, round(math.log(max(1, self.last_latency_ms / SHORTEST_MS), BIN_RATIO)))] += 1

    def latency_ms(self) -> dict[str, float | None]:
        """Percentiles, to within 1%."""
        bins = {p: int(np.searchsorted(self._histogram.cumsum(), self.published * p / 100)) for p in (50, 95, 99)}
        return {f"p{p}": round(SHORTEST_MS * BIN_RATIO**at, 2) if self.published else None for p, at in bins.items()}
