"""What the chart renders, and which values it refuses."""

import json
import re

import pytest
import yaml

from tests.deploy.chart import (
    CHART,
    CONFIGURATIONS,
    LEAST,
    container,
    helm,
    merged,
    pod_template,
    render,
    workloads,
)
from tests.deploy.programs import ROOT, attempt, output_of


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_helm_lint_passes(name):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=CONFIGURATIONS[name])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"model": {"name": ""}}, "Set model.name"),
        ({"linkKeys": {"secret": ""}}, "lorafleet keys"),
        ({"linkKeys": {"insecure": True}}, "in its place"),
        ({"apiKeys": {"secret": "a", "operatorKey": "b"}}, "not both"),
        ({"modelCache": {"claim": {"enabled": True}, "volume": {"emptyDir": {}}}}, "not both"),
        ({"autoscaling": {"enabled": True}}, "prometheusUrl"),
        ({"autoscaling": {"minReplicas": 5}}, "is above"),
        ({"worker": {"gpus": 0, "rdma": {"enabled": True}}}, "needs worker.gpus"),
        ({"worker": {"replica": 2}}, "'replica'"),
        ({"worker": {"nodes": 0}}, "nodes"),
        ({"scheduler": {"storage": {"size": "10GB"}}}, "size"),
        ({"gateway": {"settings": {"port": 80}}}, "'port'"),
    ],
)
def test_wrong_values_are_refused_with_their_cause(values, cause):
    done = attempt("helm", "template", CHART, "--values", "-", input=yaml.safe_dump(merged(LEAST, values)))
    assert done.returncode != 0 and cause in done.stderr


def test_a_replica_has_a_rank_for_each_gpu_of_each_node():
    objects = render(CONFIGURATIONS["multi-node"])
    worker = container(objects, "worker")
    assert {"--tp=16", "--nodes=2", "--device=cuda", "--fully-sharded=true"} <= set(worker["args"])
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/hca_shared_devices_a": 1}
    assert worker["image"].endswith("-cuda") and container(objects, "gateway")["image"].endswith("-cpu")
    variables = {variable["name"]: variable.get("value") for variable in worker["env"]}
    assert (variables["NCCL_IB_DISABLE"], variables["NCCL_IB_HCA"]) == ("0", "mlx5")
    assert "/dev/shm" in [mount["mountPath"] for mount in worker["volumeMounts"]]


def test_keda_reads_the_series_that_the_service_monitor_labels_and_scales_the_workers():
    objects = render(CONFIGURATIONS["everything"], namespace="team")
    scaled, workers = objects["ScaledObject/lorafleet-worker"]["spec"], workloads(objects)["worker"]
    monitor = objects["ServiceMonitor/lorafleet"]["spec"]
    (fleet,) = (
        rule["replacement"] for rule in monitor["endpoints"][0]["relabelings"] if "replacement" in rule
    )
    assert scaled["triggers"][0]["metadata"]["query"] == f'max(lorafleet_desired_replicas{{fleet="{fleet}"}})'
    assert scaled["scaleTargetRef"] == {
        "apiVersion": workers["apiVersion"],
        "kind": "LeaderWorkerSet",
        "name": workers["metadata"]["name"],
    }
    assert "replicas" not in workers["spec"]
    selected = [
        name
        for name, item in objects.items()
        if item["kind"] == "Service"
        and monitor["selector"]["matchLabels"].items() <= item["metadata"]["labels"].items()
    ]
    assert selected == ["Service/lorafleet-metrics"]


@pytest.mark.parametrize("name", ["gpu", "multi-node"])
def test_the_network_policies_admit_what_the_roles_need_and_no_more(name):
    objects = render(merged(CONFIGURATIONS[name], {"networkPolicy": {"scrapers": []}}))
    labels = {role: pod_template(item)["metadata"]["labels"] for role, item in workloads(objects).items()}
    labels["stranger"] = {}

    def matches(selector, role):
        return selector["matchLabels"].items() <= labels[role].items()

    def admitted(source, target, port):
        return any(
            ("ports" not in rule or {"port": port} in rule["ports"])
            and ("from" not in rule or any(matches(peer["podSelector"], source) for peer in rule["from"]))
            for item in objects.values()
            if item["kind"] == "NetworkPolicy" and matches(item["spec"]["podSelector"], target)
            for rule in item["spec"]["ingress"]
        )

    assert admitted("gateway", "scheduler", 7000) and admitted("worker", "scheduler", 7000)
    assert admitted("stranger", "gateway", 8000) and not admitted("stranger", "scheduler", 7000)
    assert all(admitted("stranger", role, 9464) for role in workloads(objects))
    assert admitted("worker", "worker", 40000) == (name == "multi-node")
    assert not admitted("gateway", "worker", 40000)


def test_the_packaged_chart_carries_the_rules_and_dashboards_of_monitoring(tmp_path):
    output_of("helm", "package", CHART, "--destination", tmp_path)
    objects = render(CONFIGURATIONS["gpu"], chart=next(tmp_path.glob("*.tgz")))
    files = sorted((ROOT / "monitoring/rules").iterdir())
    groups = [group for path in files for group in yaml.safe_load(path.read_text())["groups"]]
    assert groups and objects["PrometheusRule/lorafleet"]["spec"]["groups"] == groups
    shipped = {
        name: json.loads(text)
        for item in objects.values()
        if item["kind"] == "ConfigMap"
        for name, text in item["data"].items()
    }
    sources = (ROOT / "monitoring/dashboards").iterdir()
    assert shipped and shipped == {f"lorafleet-{path.name}": json.loads(path.read_text()) for path in sources}


def test_the_chart_and_the_images_have_the_projects_version():
    version = re.search(r"project\(lorafleet VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    files = [*ROOT.glob("deploy/compose/*.yaml"), *ROOT.glob("deploy/docker/*")]
    assert {tag for path in files for tag in re.findall(r"lorafleet:([\d.]+)-", path.read_text())} == {
        version
    }
