"""The chart before a real kube-apiserver, which has stand-ins for the custom resources' definitions."""

import contextlib
import copy

import pytest

from tests.deploy.api_server import ApiServer
from tests.deploy.chart import CHART, CONFIGURATIONS, LEAST, helm, merged, pod_template, render, workloads
from tests.deploy.stand_in_crds import DEFINITIONS


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        server = ApiServer(tmp_path_factory.mktemp("kubernetes"), stack)
        for definition in DEFINITIONS:
            server.define(definition)
        yield server


def install(api, namespace, values):
    cache = api.kubeconfig.parent / "cache"
    arguments = ["--kubeconfig", api.kubeconfig, "--namespace", namespace]
    helm("upgrade", "--install", "fleet", CHART, *arguments, values=values, KUBECACHEDIR=str(cache))


def pod_of(workload):
    """What its controller would create."""
    template = copy.deepcopy(pod_template(workload))
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        template["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    template["metadata"] |= {key: workload["metadata"][key] for key in ("name", "namespace")}
    return {"apiVersion": "v1", "kind": "Pod", **template}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_every_object_and_pod_is_accepted_and_helm_installs_them(api, name):
    # Only worker.rdma.ipcLock needs more than the strictest standard allows.
    api.add_namespace(name, "privileged" if name == "everything" else "restricted")
    objects = render(CONFIGURATIONS[name], "fleet", name)
    for item in [*objects.values(), *map(pod_of, workloads(objects).values())]:
        reply = api.create(item, dryRun="All")
        assert reply.status_code == 201, reply.text
        assert "warning" not in reply.headers
    install(api, name, CONFIGURATIONS[name])


def test_the_server_refuses_an_unknown_field_and_a_root_pod(api):
    api.add_namespace("wrong", "restricted")
    objects = render(CONFIGURATIONS["everything"], namespace="wrong")
    scaled = merged(objects["ScaledObject/lorafleet-worker"], {"spec": {"minReplicas": 1}})
    assert "unknown field" in api.create(scaled, dryRun="All").text
    assert "violates PodSecurity" in api.create(pod_of(workloads(objects)["worker"]), dryRun="All").text


def test_the_longest_release_name_is_accepted(api):
    api.add_namespace("long", "privileged")
    for item in render(CONFIGURATIONS["everything"], "a" * 53, "long").values():
        reply = api.create(item, dryRun="All")
        assert reply.status_code == 201, reply.text


def test_an_upgrade_keeps_the_drawn_key_and_the_count_that_keda_set(api):
    api.add_namespace("upgraded", "restricted")
    values = merged(LEAST, {"autoscaling": {"enabled": True, "prometheusUrl": "http://prometheus"}})
    secret = "/api/v1/namespaces/upgraded/secrets/fleet-lorafleet-operator"
    workers = "/apis/apps/v1/namespaces/upgraded/deployments/fleet-lorafleet-worker"
    install(api, "upgraded", values)
    key = api.http.get(secret).json()["data"]["key"]
    headers = {"Content-Type": "application/merge-patch+json"}
    api.http.patch(
        f"{workers}/scale", content='{"spec": {"replicas": 3}}', headers=headers
    ).raise_for_status()

    install(api, "upgraded", merged(values, {"image": {"cudaTag": "next"}}))
    spec = api.http.get(workers).json()["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (3, "lorafleet:next")
    assert api.http.get(secret).json()["data"]["key"] == key
