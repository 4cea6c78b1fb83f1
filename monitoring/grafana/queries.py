"""Writes PromQL that counts nothing twice. Series are named without the prefix `lorafleet_`."""

from dataclasses import dataclass, replace

FLEET = 'fleet=~"$fleet"'


@dataclass(frozen=True)
class Scope:
    """Which series a query reads, how it groups them, and over what time."""

    matchers: tuple[str, ...] = (FLEET,)
    labels: tuple[str, ...] = ()
    window: str = "$__rate_interval"

    def by(self, *labels: str) -> "Scope":
        return replace(self, labels=self.labels + labels)

    def where(self, *matchers: str) -> "Scope":
        return replace(self, matchers=self.matchers + matchers)

    def series(self, name: str) -> str:
        prefix = "" if name.startswith(("vllm:", "process_")) else "lorafleet_"
        return f"{prefix}{name}{{{', '.join(self.matchers)}}}"

    def _sum(self, query: str) -> str:
        return f"sum by ({', '.join(self.labels)}) ({query})" if self.labels else f"sum({query})"

    def rate(self, name: str) -> str:
        """Of a counter for which each process has its own part."""
        return self._sum(f"rate({self.series(name)}[{self.window}])")

    def increase(self, name: str) -> str:
        return self._sum(f"increase({self.series(name)}[{self.window}])")

    def gauge(self, name: str) -> str:
        """Of a gauge that every gateway repeats, or that the scheduler alone has."""
        return self._sum(f"max by (fleet, replica, use) ({self.series(name)})")

    def repeated_rate(self, name: str) -> str:
        """Of a replica's counter, which every gateway repeats."""
        return self._sum(f"max by (fleet, replica) (rate({self.series(name)}[{self.window}]))")

    def mean(self, histogram: str) -> str:
        return ratio(self.rate(f"{histogram}_sum"), self.rate(f"{histogram}_count"))

    def quantile(self, share: float, histogram: str) -> str:
        return f"histogram_quantile({share}, {self.by('le').rate(f'{histogram}_bucket')})"

    def percentiles(self, histogram: str) -> dict[str, str]:
        return {f"p{percent}": self.quantile(percent / 100, histogram) for percent in (50, 95, 99)}

    def first_token_parts(self, prefix: str, first_token: str) -> dict[str, str]:
        """Mean times that add up to that of the first token."""
        choices = self.rate(f"{first_token}_count")
        queue, load = self.rate(f"{prefix}queue_seconds_sum"), self.rate(f"{prefix}load_wait_seconds_total")
        rest = f"clamp_min({self.rate(f'{first_token}_sum')} - {queue} - {load}, 0)"
        return {
            "Queue": ratio(queue, choices),
            "Adapter load": ratio(load, choices),
            "Prompt": ratio(rest, choices),
        }


def ratio(part: str, whole: str) -> str:
    """Absent, and not NaN, while `whole` is 0."""
    return f"{part} / ({whole} > 0)"


def top(query: str) -> str:
    return f"topk(10, {query})"
