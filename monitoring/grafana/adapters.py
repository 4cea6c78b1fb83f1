"""Which tenant or adapter is slow, and why."""

from dataclasses import replace

from grafana_foundation_sdk.builders.dashboard import Dashboard

from .panels import Column, Panel, board, chooser, graph, listing
from .queries import Scope, ratio, top

CHOSEN_TENANTS = Scope().where('tenant=~"$tenant"')
CHOSEN_ADAPTERS = CHOSEN_TENANTS.where('adapter=~"$adapter"')

READING = (
    "Means over the dashboard's time. Queue, adapter load and prompt add up to the first token. "
    "A long queue: too few replicas, or the tenant is over its share. A long load: the adapter is cold. "
    "A long prompt: see its tokens and their cached share. "
    "Slow next tokens: see preemptions, then the replicas. "
    "@other is all that are too quiet for series of their own."
)


def causes(kind: str, scope: Scope) -> Panel:
    whole = replace(scope, window="$__range")
    requests, prompts = whole.rate(f"{kind}_requests_total"), whole.rate(f"{kind}_prompt_tokens_total")
    taken = whole.where('outcome!="throttled"').rate(f"{kind}_requests_total")
    parts = whole.first_token_parts(f"{kind}_", f"{kind}_first_token_seconds")

    def share(outcome: str) -> str:
        return ratio(whole.where(f'outcome="{outcome}"').rate(f"{kind}_requests_total"), requests)

    columns = [
        Column("First token", "s", whole.mean(f"{kind}_first_token_seconds")),
        *(Column(part, "s", query) for part, query in parts.items()),
        Column("Prompt tokens", "short", ratio(prompts, taken)),
        Column("Cached", "percentunit", ratio(whole.rate(f"{kind}_cached_tokens_total"), prompts)),
        Column("Next token", "s", whole.mean(f"{kind}_next_token_seconds")),
        Column("Preemptions", "short", ratio(whole.rate(f"{kind}_preemptions_total"), taken)),
        Column("Failed", "percentunit", share("failed")),
        Column("Throttled", "percentunit", share("throttled")),
        Column("Requests", "reqps", f"{requests} > 0"),
    ]
    return listing(f"The slowest {kind}s, and why", READING, scope.labels, columns)


def section(kind: str, scope: Scope) -> list[Panel]:
    legend = " / ".join(f"{{{{{label}}}}}" for label in scope.labels)
    load_wait = scope.first_token_parts(f"{kind}_", f"{kind}_first_token_seconds")["Adapter load"]
    refused = scope.where('outcome=~"failed|throttled"').rate(f"{kind}_requests_total")
    graphs = [
        ("First token, p95", "s", scope.quantile(0.95, f"{kind}_first_token_seconds")),
        ("Queue, p95", "s", scope.quantile(0.95, f"{kind}_queue_seconds")),
        ("Mean wait for a load", "s", load_wait),
        ("Next token, p95", "s", scope.quantile(0.95, f"{kind}_next_token_seconds")),
        ("Tokens a second", "short", scope.rate(f"{kind}_generated_tokens_total")),
        ("Failed or throttled", "reqps", refused),
    ]
    return [
        causes(kind, scope),
        *(graph(title, unit, {legend: top(query)}, f"The top ten {kind}s.") for title, unit, query in graphs),
    ]


def versions(scope: Scope) -> list[Panel]:
    legend = "{{adapter}}@{{version}}"
    failed = scope.where('outcome="failed"').rate("version_requests_total")
    graphs = [
        ("First token by version, p95", "s", scope.quantile(0.95, "version_first_token_seconds")),
        ("Next token by version, p95", "s", scope.quantile(0.95, "version_next_token_seconds")),
        ("Failed by version", "percentunit", ratio(failed, scope.rate("version_requests_total"))),
    ]
    advice = "Choose one adapter to see its canary beside its active version."
    return [graph(title, unit, {legend: top(query)}, advice) for title, unit, query in graphs]


def build() -> Dashboard:
    choosers = [
        chooser("tenant", Scope().series("tenant_prompt_tokens_total")),
        chooser("adapter", CHOSEN_TENANTS.series("adapter_prompt_tokens_total")),
    ]
    rows = {
        "Tenants": section("tenant", CHOSEN_TENANTS.by("tenant")),
        "Adapters": section("adapter", CHOSEN_ADAPTERS.by("tenant", "adapter")),
        "Versions": versions(CHOSEN_ADAPTERS.by("tenant", "adapter", "version")),
    }
    return board("adapters", "adapters and tenants", choosers, rows)
