"""The roles, started with the chart's commands, variables, volumes and probes, each on a host of its own."""

import contextlib
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.chart import CONFIGURATIONS, merged, pod_template, render, workloads
from tests.deploy.container import terminate
from tests.deploy.kubelet import Kubelet
from tests.harness.archives import tar_of
from tests.harness.client import Client, wait_for

ON_THE_CPU = {
    "model": {"name": "/models/tiny"},
    "modelCache": {"claim": {"enabled": False}, "volume": {"persistentVolumeClaim": {"claimName": "models"}}},
    "worker": {"gpus": 0, "rdma": {"enabled": False}, "settings": {"pool-memory": "64MiB", "threads": 1}},
}


@pytest.fixture
def deploy(binary, network, llama, tmp_path):
    """deploy(name, values) is a Kubelet for that configuration, with its Secrets and model in place."""
    with contextlib.ExitStack() as stack:

        def deploy(name, values=None):
            objects = render(merged(CONFIGURATIONS[name], ON_THE_CPU, values or {}))
            assert not any(
                pod_template(item)["spec"]["enableServiceLinks"] for item in workloads(objects).values()
            )
            kubelet = stack.enter_context(contextlib.closing(Kubelet(objects, binary, network, tmp_path)))
            subprocess.run([binary, "keys", tmp_path / "keys"], check=True, capture_output=True)
            kubelet.secrets["link-keys"] = {
                path.name: path.read_bytes() for path in (tmp_path / "keys").iterdir()
            }
            for file in shutil.copytree(llama, kubelet.claim("models") / "tiny").rglob("*"):
                file.chmod(0o644)
            (kubelet.claim("models") / "tiny").chmod(0o755)
            return kubelet

        yield deploy


def client_of(kubelet, gateway, key=None):
    """As the gateways' Service, which sends nothing to a pod that is not ready."""
    gateway.wait_until_ready()
    client = Client(gateway.url(kubelet.service_of("gateway")["spec"]["ports"][0]["targetPort"]))
    client.http.headers["Authorization"] = (
        f"Bearer {key or kubelet.secrets['lorafleet-operator']['key'].decode()}"
    )
    return client


def complete(client, **fields):
    reply = client.http.post(
        "/v1/completions", json={"prompt": "Hello", "max_tokens": 4, "ignore_eos": True} | fields
    )
    assert reply.status_code == 200, reply.text
    assert reply.json()["usage"]["completion_tokens"] == 4
    return reply.json()


def test_tenants_are_served_and_an_adapter_outlives_the_schedulers_pod(deploy, llama, adapters):
    kubelet = deploy("gpu", {"settings": {"max-model-len": 1024}})
    kubelet.secrets["hugging-face"] = {"token": b"unused"}
    kubelet.secrets["api-keys"] = {
        "keys.toml": b'[[keys]]\nkey = "sk-of-acme"\ntenant = "acme"\nrole = "admin"\n'
    }
    worker, gateway, scheduler = map(kubelet.start, ("worker", "gateway", "scheduler"))
    for pod in (scheduler, worker):
        pod.wait_until_ready()
    client = client_of(kubelet, gateway, "sk-of-acme")
    assert gateway.get("http", "/v1/models").status_code == 401
    client.upload("tuned", tar_of(adapters(llama, "tuned"))).raise_for_status()
    assert complete(client, model="tuned")["adapter_versions"] == ["tuned@1"]
    assert not (worker.mounts["/keys/links"][0] / "scheduler.secret").exists()
    for pod in (worker, gateway, scheduler):
        assert "lorafleet_" in pod.get("metrics", "/metrics").text

    assert terminate(scheduler.process) == 0
    scheduler = kubelet.start("scheduler")
    assert complete(client, model="tuned")["adapter_versions"] == ["tuned@1"]
    assert [terminate(pod.process) for pod in (gateway, worker, scheduler)] == [0, 0, 0]


def test_with_no_worker_a_request_reaches_a_gateway_asks_for_a_replica_and_is_served(deploy):
    kubelet = deploy("on-demand")
    scheduler = kubelet.start("scheduler")
    client = client_of(kubelet, kubelet.start("gateway"))
    scheduler.wait_until_ready()

    def desired():
        return float(
            re.search(r"^lorafleet_desired_replicas (\S+)", scheduler.get("metrics", "/metrics").text, re.M)[
                1
            ]
        )

    assert client.http.get("/ready").status_code == 503
    assert desired() == 0
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(complete, client)
        wait_for(lambda: desired() == 1, "the scheduler to ask for a replica")
        kubelet.start("worker").wait_until_ready()
        reply.result()


def test_the_pods_of_a_leader_worker_set_form_one_replica(deploy):
    kubelet = deploy("multi-node")
    pods = [kubelet.start("scheduler"), kubelet.start("worker", node=1), kubelet.start("worker", node=0)]
    client = client_of(kubelet, kubelet.start("gateway"))
    for pod in pods:
        pod.wait_until_ready()
    complete(client)
    assert (client.replica()["id"], client.replica()["tp"]) == ("lorafleet-worker-0", 2)


def test_settings_arrive_as_written_and_service_links_do_no_harm(deploy):
    name = 'my "model": $(HF_HOME) $$'
    settings = {"served-model-name": name, "max-body-bytes": 20_000_000, "enable-auto-tool-choice": True}
    kubelet = deploy(
        "bare", {"gateway": {"settings": settings}, "scheduler": {"settings": {"prefix-cache": False}}}
    )
    links = {
        f"LORAFLEET{service}_PORT": "tcp://10.77.0.99:8000" for service in ("", "_METRICS", "_SCHEDULER")
    }
    *_, gateway = (kubelet.start(role, variables=links) for role in ("scheduler", "worker", "gateway"))
    assert complete(client_of(kubelet, gateway, "sk-given"), model=name)["model"] == name
