"""One replica: its steps, its pool and its loads, beside the fleet's."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from .panels import Panel, board, chooser, figure, graph
from .queries import Scope, ratio

ALL = Scope()
ONE = ALL.where('replica="$replica"')
STEPS = ONE.repeated_rate("replica_steps_total")
BUSY = ONE.rate("replica_busy_seconds_total")


def overview() -> list[Panel]:
    taken = ONE.where('use!="free"').gauge("replica_pages")
    return [
        figure("Running", "short", ONE.gauge("replica_running_requests")),
        figure("Waiting", "short", ONE.gauge("replica_waiting_requests")),
        figure("Busy", "percentunit", BUSY),
        figure("Pool in use", "percentunit", ratio(taken, ONE.gauge("replica_pages"))),
        figure("Resident adapters", "short", ONE.gauge("replica_resident_adapters")),
        figure("Merged", "bool_yes_no", ONE.gauge("replica_merged")),
    ]


def steps() -> list[Panel]:
    stages = {stage.capitalize(): ONE.gauge(f"replica_{stage}_requests") for stage in ("running", "waiting")}
    times = {"This replica": ratio(BUSY, STEPS), "The fleet": ALL.mean("step_seconds")}
    sizes = {
        "Rows": ratio(ONE.repeated_rate("replica_rows_total"), STEPS),
        "Segments": ratio(ONE.repeated_rate("replica_segments_total"), STEPS),
        "Rows, in the fleet": ALL.mean("step_rows"),
    }
    return [
        graph("Requests", "short", stages, stacked=True),
        graph("Mean time of a step", "s", times, "Slower than the fleet with no more rows: check its GPU."),
        graph("Mean size of a step", "short", sizes),
    ]


def pool() -> list[Panel]:
    churn = {
        "Preemptions": ONE.repeated_rate("replica_preemptions_total"),
        "Evicted adapters": ONE.repeated_rate("replica_adapter_evictions_total"),
    }
    rows = {
        "From the prefix cache": ONE.repeated_rate("replica_prefix_hit_tokens_total"),
        "Computed": ONE.repeated_rate("replica_rows_total"),
    }
    load_time = ratio(ONE.rate("replica_load_seconds_total"), ONE.rate("replica_tier_loads_total"))
    return [
        graph("Pages by use", "short", {"{{use}}": ONE.by("use").gauge("replica_pages")}, stacked=True),
        graph("Pressure on the pool", "ops", churn),
        graph("Rows a second", "short", rows, stacked=True),
        graph(
            "Loads by tier",
            "ops",
            {"{{tier}}": ONE.by("tier").rate("replica_tier_loads_total")},
            stacked=True,
        ),
        graph(
            "Mean time of a load",
            "s",
            {"This replica": load_time, "The fleet": ALL.mean("tier_load_seconds")},
        ),
        graph("Free pages that hold a prefix", "short", {"Pages": ONE.gauge("replica_cached_pages")}),
    ]


def build() -> Dashboard:
    choosers = [chooser("replica", ALL.series("replica_steps_total"), many=False)]
    return board("replica", "one replica", choosers, {"Now": overview(), "Steps": steps(), "Pool": pool()})
