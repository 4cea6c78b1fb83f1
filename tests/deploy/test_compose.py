"""The Dockerfiles and the Compose file, as far as they can be checked with no container engine."""

import json
import os
import shutil
from pathlib import Path

import httpx
import pytest

from tests.deploy.container import IMAGE_USER, start_container
from tests.deploy.programs import ROOT, attempt, output_of
from tests.harness.client import PATIENCE_S, wait_for

COMPOSE = ROOT / "deploy/compose"
CHOICES = {"LORAFLEET_API_KEY": "sk-chosen", "GRAFANA_PASSWORD": "chosen", "MODEL": "/models/tiny"}
ROLES = ("scheduler", "gateway", "worker")


def config_command(*files):
    sources = [word for file in ("compose.yaml", *files) for word in ("--file", COMPOSE / file)]
    return ["docker-compose", "--env-file", os.devnull, *sources, "config", "--format", "json"]


def services(*files):
    return json.loads(output_of(*config_command(*files), env=CHOICES))["services"]


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_hadolint_has_no_remark(name):
    assert (
        output_of("hadolint", "--failure-threshold", "style", ROOT / f"deploy/docker/{name}.Dockerfile") == ""
    )


@pytest.mark.parametrize("files", [(), ("compose.cuda.yaml",)])
def test_the_configuration_is_valid_names_files_that_exist_and_publishes_on_loopback(files):
    found = services(*files).values()
    binds = [
        volume["source"] for service in found for volume in service["volumes"] if volume["type"] == "bind"
    ]
    builds = [
        Path(service["build"]["context"], service["build"]["dockerfile"])
        for service in found
        if "build" in service
    ]
    assert len(builds) == 1 + len(files) and binds
    assert [path for path in binds + builds if not Path(path).exists()] == []
    assert {port["host_ip"] for service in found for port in service.get("ports", [])} == {"127.0.0.1"}


def test_there_is_no_default_key():
    done = attempt(*config_command(), env={"GRAFANA_PASSWORD": "chosen"})
    assert done.returncode != 0 and "LORAFLEET_API_KEY" in done.stderr


def test_prometheus_accepts_its_configuration_with_the_rules(tmp_path):
    shutil.copy(COMPOSE / "prometheus.yml", tmp_path)
    shutil.copytree(ROOT / "monitoring/rules", tmp_path / "rules")
    assert "2 rule files found" in output_of("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_the_services_commands_give_a_completion(binary, network, llama, tmp_path, request):
    found = services()
    hosts = {name: network.add_host() for name in ("keys", *ROLES)}
    shutil.copytree(llama, tmp_path / "models/tiny")
    for name in ("keys", "data"):
        (tmp_path / name).mkdir()
    for path in tmp_path.rglob("*"):
        os.chown(path, IMAGE_USER, IMAGE_USER)

    def start(name):
        service = found[name]
        container = start_container(
            binary,
            tmp_path / "containers" / name,
            hosts[name],
            command=(service.get("entrypoint") or ["lorafleet"]) + (service.get("command") or []),
            variables=service.get("environment", {})
            | {"LORAFLEET_POOL_MEMORY": "64MiB", "LORAFLEET_DEVICE": "cpu"},
            mounts={
                item["target"]: (tmp_path / item["source"], item.get("read_only"))
                for item in service["volumes"]
            },
            names={other: host.address for other, host in hosts.items()},
        )
        request.addfinalizer(container.kill)
        return container

    def is_healthy(name, container):
        container.assert_running()
        with hosts[name].entered():
            return (
                attempt(
                    *found[name]["healthcheck"]["test"][1:], "--retry", 3, "--retry-connrefused", env={}
                ).returncode
                == 0
            )

    assert start("keys").wait_for_exit() == 0
    first = (tmp_path / "keys/peer.secret").read_text()
    assert start("keys").wait_for_exit() == 0
    assert (tmp_path / "keys/peer.secret").read_text() == first
    for name, container in {name: start(name) for name in ROLES}.items():
        wait_for(lambda name=name, container=container: is_healthy(name, container), f"{name} to be healthy")
    reply = httpx.post(
        f"http://{hosts['gateway'].address}:{found['gateway']['ports'][0]['target']}/v1/completions",
        json={"prompt": "Hello", "max_tokens": 4, "ignore_eos": True},
        headers={"Authorization": "Bearer sk-chosen"},
        trust_env=False,
        timeout=PATIENCE_S,
    )
    assert reply.json()["usage"]["completion_tokens"] == 4
