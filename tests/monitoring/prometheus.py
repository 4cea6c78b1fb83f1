"""Runs Prometheus on loopback with the project's configuration, and reads what is in monitoring/."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.harness.client import PATIENCE_S, wait_for
from tests.harness.processes import Process

ROOT = Path(__file__).resolve().parents[2]
MONITORING = ROOT / "monitoring"


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is missing: see scripts/install-prometheus.sh")


def promtool(*arguments, text=None):
    """Asserts that it finds no fault."""
    run = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def check_metrics(text):
    """The vllm: names must have colons, which promtool objects to. All else about them is checked."""
    promtool("check", "metrics", text=re.sub(r"(?m)^(# HELP |# TYPE |)vllm:", r"\1vllm_", text))


def rules(kind):
    """Those with the key `kind`, which is `alert` or `record`, by name."""
    files = [yaml.safe_load(path.read_text()) for path in (MONITORING / "rules").iterdir()]
    every = [rule for file in files for group in file["groups"] for rule in group["rules"]]
    return {rule[kind]: rule for rule in every if kind in rule}


def dashboards():
    return {path.stem: json.loads(path.read_text()) for path in (MONITORING / "dashboards").iterdir()}


def scrape(port):
    return (
        httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=PATIENCE_S)
        .raise_for_status()
        .text
    )


class Prometheus:
    def __init__(self, folder, address, targets):
        """`targets` are roles by their ports."""
        config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
        config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(MONITORING / pattern) for pattern in config["rule_files"]]
        (job,) = config["scrape_configs"]
        (example,) = job["static_configs"]
        job["static_configs"] = [
            {"targets": [f"127.0.0.1:{port}"], "labels": example["labels"] | {"role": role}}
            for port, role in targets.items()
        ]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = {
            "--config.file": folder / "prometheus.yml",
            "--storage.tsdb.path": folder / "series",
            "--web.listen-address": address,
        }
        command = [program("prometheus"), *(f"{flag}={value}" for flag, value in flags.items())]
        self.process = Process(command, folder / "prometheus.log")
        self._http = httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=PATIENCE_S)

    def wait_until_ready(self):
        self.process.wait_for_log("Server is ready to receive web requests")
        wait_for(lambda: self.get("targets")["activeTargets"], "targets")

    def get(self, path, **parameters):
        response = self._http.get(path, params=parameters)
        assert response.status_code == 200, f"{parameters}: {response.text}"
        return response.json()["data"]

    def query(self, expression):
        """Each series' labels and value, if that is a number."""
        found = self.get("query", query=expression)["result"]
        return [
            (series["metric"], float(series["value"][1])) for series in found if series["value"][1] != "NaN"
        ]

    def value(self, expression):
        """Of the only series, or None."""
        found = self.query(expression)
        assert len(found) <= 1, found
        return found[0][1] if found else None
