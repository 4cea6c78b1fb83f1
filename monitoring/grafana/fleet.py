"""The whole fleet: is it well, and if not, where does the time go?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from .panels import Panel, board, figure, graph
from .queries import Scope, ratio, top

ALL = Scope()
REPLICAS = ALL.by("replica")
FIRST_TOKEN = "time_to_first_token_seconds"


def overview() -> list[Panel]:
    requests = ALL.rate("requests_total")
    return [
        figure("Ready replicas", "short", ALL.gauge("ready_replicas")),
        figure("Requests", "reqps", requests),
        figure("Failed", "percentunit", ratio(ALL.where('status=~"5.."').rate("requests_total"), requests)),
        figure("Tokens a second", "short", ALL.rate("generated_tokens_total")),
        figure("First token, p95", "s", ALL.quantile(0.95, FIRST_TOKEN)),
        figure("Adapters", "short", ALL.gauge("adapters")),
    ]


def requests() -> list[Panel]:
    statuses = {"{{status}}": ALL.by("status").rate("requests_total")}
    tokens = {
        kind.capitalize(): ALL.rate(f"{kind}_tokens_total") for kind in ("prompt", "cached", "generated")
    }
    stages = {stage.capitalize(): ALL.gauge(f"vllm:num_requests_{stage}") for stage in ("running", "waiting")}
    parts = ALL.first_token_parts("", FIRST_TOKEN)
    return [
        graph("Requests by status", "reqps", statuses, "499 is a client that left.", stacked=True),
        graph(
            "Tokens a second", "short", tokens, "Cached tokens are those of prompts that were not computed."
        ),
        graph("Running and waiting", "short", stages, stacked=True),
        graph("Time to the first token", "s", ALL.percentiles(FIRST_TOKEN), "Lines of jobs are left out."),
        graph("Where that time goes", "s", parts, "Means. Prompt includes tokenizing.", stacked=True),
        graph("Time between tokens", "s", ALL.percentiles("time_between_tokens_seconds")),
    ]


def steps() -> list[Panel]:
    sizes = {what.capitalize(): ALL.mean(f"step_{what}") for what in ("rows", "requests", "segments")}
    step_time = ratio(
        REPLICAS.rate("replica_busy_seconds_total"), REPLICAS.repeated_rate("replica_steps_total")
    )
    accepted = ratio(ALL.rate("accepted_tokens_total"), ALL.rate("draft_tokens_total"))
    panels = [
        graph("Mean size of a step", "short", sizes, "A segment is the rows of one adapter or stack."),
        graph("Rows in a segment", "short", ALL.percentiles("segment_rows")),
        graph("Slowest replicas, by mean step", "s", {"{{replica}}": top(step_time)}),
        graph(
            "Guessed tokens that were right",
            "percentunit",
            {"Share": accepted},
            "Each saves its request a step.",
        ),
    ]
    return [panel.span(6) for panel in panels]


def memory() -> list[Panel]:
    pages = {"{{use}}": ALL.by("use").gauge("pages")}
    tiers = ALL.by("tier")
    churn = {"Preemptions": ALL.rate("preemptions_total"), "Evicted adapters": ALL.rate("evictions_total")}
    hits = ratio(ALL.rate("cached_tokens_total"), ALL.rate("prompt_tokens_total"))
    return [
        graph("Pages by use", "short", pages, "Those of prefixes are free for the taking.", stacked=True),
        graph("Pressure on the pools", "ops", churn),
        graph("Prompt tokens from the prefix cache", "percentunit", {"Share": hits}),
        graph("Where adapters are found", "ops", {"{{tier}}": tiers.rate("tier_hits_total")}, stacked=True),
        graph("Time to load an adapter, p95", "s", {"{{tier}}": tiers.quantile(0.95, "tier_load_seconds")}),
        graph("Time in the queue", "s", ALL.percentiles("queue_seconds")),
    ]


def operation() -> list[Panel]:
    replicas = {
        "Desired": ALL.gauge("desired_replicas"),
        "Registered": ALL.gauge("replicas"),
        "Ready": ALL.gauge("ready_replicas"),
    }
    faults = {
        "Lost replicas": ALL.increase("lost_replicas_total"),
        "Failovers": ALL.increase("failovers_total"),
        "Resumed after a lost scheduler": ALL.increase("resumed_requests_total"),
        "Failed loads": ALL.increase("failed_loads_total"),
        "Quarantines": ALL.gauge("quarantines"),
    }
    jobs = {
        "Jobs in progress": ALL.where('status="in_progress"').gauge("jobs"),
        "Unfinished lines": ALL.gauge("job_unfinished_lines"),
        "Active lines": ALL.gauge("job_active_requests"),
    }
    cpu = top(
        ALL.by("role", "instance").where('role=~"gateway|scheduler|serve"').rate("process_cpu_seconds_total")
    )
    busy = top(REPLICAS.rate("replica_busy_seconds_total"))
    return [
        graph("Replicas", "short", replicas),
        graph("Busiest replicas", "percentunit", {"{{replica}}": busy}, "The time with a step in flight."),
        graph("Faults", "short", faults),
        graph("Jobs", "short", jobs),
        graph(
            "Attempts at lines",
            "ops",
            {"{{outcome}}": ALL.by("outcome").rate("job_lines_total")},
            stacked=True,
        ),
        graph("CPUs of gateways and the scheduler", "short", {"{{role}} {{instance}}": cpu}),
    ]


def training() -> list[Panel]:
    runs = {"{{state}}": ALL.by("state").gauge("training_runs")}
    rates = {"Tokens": ALL.rate("training_tokens_total"), "Updates": ALL.rate("training_updates_total")}
    setbacks = {
        "Repeated operations": ALL.increase("training_replayed_operations_total"),
        "Failed runs": ALL.increase("training_failed_runs_total"),
    }
    return [
        graph(
            "Training runs", "short", runs, "A waiting run has work, and no replica with room.", stacked=True
        ),
        graph("Training done", "ops", rates),
        graph(
            "Setbacks in training",
            "short",
            setbacks,
            "A run that loses its replica goes back to a checkpoint.",
        ),
    ]


def build() -> Dashboard:
    rows = {
        "Now": overview(),
        "Requests": requests(),
        "Steps": steps(),
        "Pools and adapters": memory(),
        "Scaling, faults and jobs": operation(),
        "Training": training(),
    }
    return board("fleet", "fleet", [], rows)
