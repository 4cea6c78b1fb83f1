"""Renders the Helm chart."""

import os

import yaml

from tests.deploy.programs import ROOT, output_of

CHART = ROOT / "deploy/helm/lorafleet"
EXAMPLES = ROOT / "deploy/helm/examples"
LEAST = {"model": {"name": "org/model"}, "linkKeys": {"secret": "link-keys"}}


def example(name):
    return yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())


def merged(*layers):
    result = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


POD_OPTIONS = {
    "env": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
    "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
    "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    "podAnnotations": {"note": "true"},
    "podLabels": {"team": "1"},
    "nodeSelector": {"pool": "a"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "priorityClassName": "system-cluster-critical",
}
CONFIGURATIONS = {
    "least": LEAST,
    **{path.stem: example(path.stem) for path in sorted(EXAMPLES.glob("*.yaml"))},
    "everything": merged(
        example("gpu"),
        example("on-demand"),
        {
            "image": {"repository": "registry.example/a", "cudaTag": "1", "pullSecrets": ["registry"]},
            "gateway": POD_OPTIONS | {"service": {"type": "LoadBalancer", "annotations": {"a": "b"}}},
            "scheduler": POD_OPTIONS | {"storage": {"existingClaim": "store"}},
            "worker": POD_OPTIONS
            | {"nodes": 4, "rdma": {"enabled": True, "networks": "a,b", "ipcLock": True}},
            "autoscaling": {"authenticationRef": "token", "triggerMetadata": {"authModes": "bearer"}},
            "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
            "disruptionBudgets": {"maxUnavailable": "25%"},
        },
    ),
    "bare": {
        "model": {"name": "org/model"},
        "linkKeys": {"insecure": True},
        "apiKeys": {"operatorKey": "sk-given"},
        "networkPolicy": {"enabled": False},
        "disruptionBudgets": {"enabled": False},
    },
}


def helm(*arguments, values, **variables):
    return output_of(
        "helm", *arguments, "--values", "-", input=yaml.safe_dump(values), env=os.environ | variables
    )


def render(values, release="lorafleet", namespace="default", chart=CHART):
    """The objects by KIND/NAME."""
    text = helm("template", release, chart, "--namespace", namespace, values=values)
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in yaml.safe_load_all(text) if item}


def pod_template(workload):
    spec = workload["spec"]
    return (
        spec["leaderWorkerTemplate"]["workerTemplate"] if "leaderWorkerTemplate" in spec else spec["template"]
    )


def workloads(objects):
    """Those that make pods, by role."""
    makers = [
        item for item in objects.values() if item["kind"] in ("Deployment", "StatefulSet", "LeaderWorkerSet")
    ]
    return {pod_template(item)["metadata"]["labels"]["app.kubernetes.io/component"]: item for item in makers}


def container(objects, role):
    (only,) = pod_template(workloads(objects)[role])["spec"]["containers"]
    return only
