"""A toy fleet with tenants and adapters, as `serve` or as a cluster with two gateways, and its traffic."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from bench.synthetic import SHAPES, write_adapter, write_model
from tests.harness.client import BASE, wait_for
from tests.harness.processes import Server, adapter_flags

TOY = SHAPES["toy"]
ADAPTERS = [f"adapter-{index}" for index in range(6)]
REPLICAS = ["worker-0", "worker-1"]
# The pool holds two of the adapters.
WORKER_FLAGS = ("--load-format", "dummy", "--pool-memory", "768KiB")
KEYS = """
keys = [
  {key = "operator-key", role = "operator"},
  {key = "acme-key", role = "user", tenant = "acme"},
  {key = "eager-key", role = "user", tenant = "eager"},
]
tenants.eager.requests_per_minute = 3
"""


def free_port(launcher):
    return int(launcher.reserve_endpoint().rpartition(":")[2])


def write_toy(folder):
    """A model and its adapters."""
    write_model(folder / "model", TOY)
    for seed, name in enumerate(ADAPTERS):
        write_adapter(folder / name, TOY, 8, seed)
    return folder / "model", [folder / name for name in ADAPTERS]


def key_of(tenant):
    return {"Authorization": f"Bearer {tenant}-key"}


class Fleet:
    def __init__(self, launcher, folder, layout):
        self._launcher = launcher
        self._model, adapters = write_toy(folder)
        (folder / "keys.toml").write_text(KEYS)
        keys = ("--api-keys", folder / "keys.toml")
        self.targets = {}  # Roles by their metrics ports.
        self.generated_tokens = 0
        if layout == "serve":
            flags = ("--replicas", 2, *keys, *adapter_flags(*adapters), *WORKER_FLAGS)
            self.gateways = [Server(self._start("serve", *flags))]
        else:
            endpoint = launcher.reserve_endpoint()
            self._start("scheduler", "--listen", endpoint, *adapter_flags(*adapters))
            flags = ("--scheduler", endpoint, *WORKER_FLAGS)
            self.workers = [self._start("worker", "--name", name, *flags) for name in REPLICAS]
            self.gateways = [Server(self._start("gateway", "--scheduler", endpoint, *keys)) for _ in range(2)]
        for gateway in self.gateways:
            gateway.http.headers.update(key_of("operator"))
            gateway.wait_until_ready(2)
        if layout == "serve":
            pids = [int(pid) for pid in re.findall(r"started worker (\d+)", self.gateways[0].process.log())]
        else:
            pids = [worker.pid for worker in self.workers]
        self.worker_pids = dict(zip(REPLICAS, pids, strict=True))

    def _start(self, role, *flags):
        port = free_port(self._launcher)
        self.targets[port] = role
        return self._launcher.start(role, self._model, "--metrics-port", port, *flags)

    def complete(self, gateway, tenant, model, max_tokens=8):
        """Returns the tokens generated."""
        body = {"model": model, "prompt": [7] * 80, "max_tokens": max_tokens, "ignore_eos": True}
        response = gateway.http.post("/v1/completions", json=body, headers=key_of(tenant))
        if tenant == "eager" and response.status_code == 429:
            return 0
        return response.raise_for_status().json()["usage"]["completion_tokens"]

    def send_round(self):
        callers = [("acme", model) for model in (BASE, *ADAPTERS)] + [("eager", ADAPTERS[0])] * 2
        calls = [(gateway, *caller) for gateway in self.gateways for caller in callers]
        with ThreadPoolExecutor(4) as pool:
            self.generated_tokens += sum(pool.map(lambda call: self.complete(*call), calls))

    def run_job(self, lines):
        http = self.gateways[0].http
        body = {"model": ADAPTERS[1], "prompt": [3, 4], "max_tokens": 2, "ignore_eos": True}
        line = {"method": "POST", "url": "/v1/completions", "body": body}
        text = "".join(json.dumps(line | {"custom_id": str(index)}) + "\n" for index in range(lines))
        file = http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("lines.jsonl", text)})
        order = {"input_file_id": file.raise_for_status().json()["id"], "endpoint": line["url"]}
        job = http.post("/v1/batches", json=order | {"completion_window": "24h"}).raise_for_status().json()
        wait_for(lambda: http.get(f"/v1/batches/{job['id']}").json()["status"] == "completed", "the job")
        self.generated_tokens += lines * body["max_tokens"]
