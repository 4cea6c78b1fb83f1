"""Stand-ins for the custom resources that the chart uses. None is upstream's file.

Each has only the fields that the chart writes, with the names, types and values that these sources give them:

    ScaledObject      kedacore/keda, config/crd/bases/keda.sh_scaledobjects.yaml
    LeaderWorkerSet   kubernetes-sigs/lws, api/leaderworkerset/v1/leaderworkerset_types.go
    ServiceMonitor    prometheus-operator/prometheus-operator, pkg/apis/monitoring/v1/
    PrometheusRule    the same

The API server refuses any other field, so check a new one against its source before adding it here.
"""

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
INTEGER_OR_TEXT = {"x-kubernetes-int-or-string": True}
TEXT_MAP = {"type": "object", "additionalProperties": TEXT}
DURATION = {"type": "string", "pattern": "^([0-9]+(y|w|d|h|m|s|ms))+$"}
# The tests submit each pod template as a Pod too, which the API server knows in full.
POD_TEMPLATE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def record(*required, **fields):
    return {"type": "object", "properties": fields} | ({"required": list(required)} if required else {})


def items(schema):
    return {"type": "array", "items": schema}


def one_of(*words):
    return {"type": "string", "enum": list(words)}


def definition(group, version, kind, spec):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": record("spec", spec=spec)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


SCALED_OBJECT = record(
    "scaleTargetRef",
    "triggers",
    scaleTargetRef=record("name", apiVersion=TEXT, kind=TEXT, name=TEXT),
    minReplicaCount=INTEGER,
    maxReplicaCount=INTEGER,
    pollingInterval=INTEGER,
    cooldownPeriod=INTEGER,
    advanced=record(
        horizontalPodAutoscalerConfig=record(
            behavior=record(scaleDown=record(stabilizationWindowSeconds=INTEGER))
        )
    ),
    triggers=items(
        record(
            "type",
            "metadata",
            type=TEXT,
            metadata=TEXT_MAP,
            metricType=one_of("Value", "AverageValue", "Utilization"),
            authenticationRef=record("name", name=TEXT),
        )
    ),
)
LEADER_WORKER_SET = record(
    "leaderWorkerTemplate",
    replicas=INTEGER,
    startupPolicy=one_of("LeaderCreated", "LeaderReady"),
    rolloutStrategy=record(
        "type",
        type=one_of("RollingUpdate"),
        rollingUpdateConfiguration=record(maxUnavailable=INTEGER_OR_TEXT, maxSurge=INTEGER_OR_TEXT),
    ),
    leaderWorkerTemplate=record(
        "workerTemplate",
        size=INTEGER,
        restartPolicy=one_of("Default", "RecreateGroupOnPodRestart"),
        workerTemplate=POD_TEMPLATE,
    ),
)
RELABELING = record(action=one_of("replace"), sourceLabels=items(TEXT), targetLabel=TEXT, replacement=TEXT)
SERVICE_MONITOR = record(
    "selector",
    "endpoints",
    selector=record(matchLabels=TEXT_MAP),
    endpoints=items(record(port=TEXT, interval=DURATION, relabelings=items(RELABELING))),
)
RULE = record(
    "expr",
    record=TEXT,
    alert=TEXT,
    expr=INTEGER_OR_TEXT,
    keep_firing_for=DURATION,
    labels=TEXT_MAP,
    annotations=TEXT_MAP,
    **{"for": DURATION},
)
# Upstream keys the groups by name, so a name that repeats is refused.
GROUPS = items(record("name", name=TEXT, interval=DURATION, rules=items(RULE))) | {
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name"],
}

DEFINITIONS = [
    definition("keda.sh", "v1alpha1", "ScaledObject", SCALED_OBJECT),
    definition("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", LEADER_WORKER_SET),
    definition("monitoring.coreos.com", "v1", "ServiceMonitor", SERVICE_MONITOR),
    definition("monitoring.coreos.com", "v1", "PrometheusRule", record(groups=GROUPS)),
]
