"""A stand-in for the controllers and the kubelet: it starts the pods of a rendered chart, and probes them."""

import base64
import os
import re
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.deploy.chart import pod_template, workloads
from tests.deploy.container import start_container
from tests.harness.client import PATIENCE_S, wait_for
from tests.harness.processes import Process

LWS = "leaderworkerset.sigs.k8s.io"


def expand(text, variables):
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda match: variables.get(match[1], match[0]) if match[1] else "$", text
    )


@dataclass
class Pod:
    container: dict
    address: str
    process: Process
    mounts: dict[str, tuple[Path, bool]]

    def url(self, port_name):
        (port,) = (port["containerPort"] for port in self.container["ports"] if port["name"] == port_name)
        return f"http://{self.address}:{port}"

    def get(self, port_name, path):
        return httpx.get(self.url(port_name) + path, trust_env=False, verify=False, timeout=PATIENCE_S)

    def passes(self, probe):
        self.process.assert_running()
        target = self.container[f"{probe}Probe"]["httpGet"]
        try:
            return self.get(target["port"], target["path"]).is_success
        except httpx.ConnectError:
            return False

    def wait_until_ready(self):
        for probe in ("startup", "liveness", "readiness"):
            wait_for(lambda probe=probe: self.passes(probe), f"{self.container['name']}'s {probe} probe")


class Kubelet:
    def __init__(self, objects, binary, network, folder):
        self.secrets: dict[str, dict[str, bytes]] = {
            item["metadata"]["name"]: {key: base64.b64decode(value) for key, value in item["data"].items()}
            for item in objects.values()
            if item["kind"] == "Secret"
        }
        self.pods: list[Pod] = []
        self._objects, self._binary, self._network, self._folder = objects, binary, network, folder
        self._workloads = workloads(objects)
        # The Service's address is the one pod's, whichever that is.
        self._scheduler_host = network.add_host()

    def claim(self, name):
        return self._folder / "claims" / name

    def start(self, role, node=0, variables=None):
        """`variables` are set as Kubernetes' service links are: below the pod's own."""
        workload = self._workloads[role]
        template = pod_template(workload)
        (container,) = template["spec"]["containers"]
        host = self._scheduler_host if role == "scheduler" else self._network.add_host()
        folder = self._folder / f"{workload['metadata']['name']}-{len(self.pods)}"
        fields = {"metadata.name": folder.name, "status.podIP": host.address}
        if workload["kind"] == "LeaderWorkerSet":
            fields |= {
                f"metadata.labels['{LWS}/group-index']": "0",
                f"metadata.labels['{LWS}/worker-index']": str(node),
            }
        variables = (variables or {}) | {
            entry["name"]: self._value(entry, fields) for entry in container["env"]
        }

        security = template["spec"]["securityContext"]
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            volumes[claim["metadata"]["name"]] = {
                "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}
            }
        mounts = {
            mount["mountPath"]: self._prepare(
                volumes[mount["name"]], folder / mount["name"], security["fsGroup"]
            )
            for mount in container["volumeMounts"]
        }
        process = start_container(
            self._binary,
            folder,
            host,
            command=[expand(word, variables) for word in container["command"] + container["args"]],
            variables=variables,
            mounts=mounts,
            names={self.service_of("scheduler")["metadata"]["name"]: self._scheduler_host.address},
            user=security["runAsUser"],
        )
        self.pods.append(Pod(container, host.address, process, mounts))
        return self.pods[-1]

    def service_of(self, role):
        labels = pod_template(self._workloads[role])["metadata"]["labels"]
        services = [item for item in self._objects.values() if item["kind"] == "Service"]
        (service,) = (
            item
            for item in services
            if item["spec"]["selector"].items() <= labels.items() and "clusterIP" not in item["spec"]
        )
        return service

    def close(self):
        for pod in self.pods:
            pod.process.kill()
            print(f"== {pod.container['name']} at {pod.address}\n{pod.process.log()[-3000:]}")

    def _value(self, entry, fields):
        source = entry.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self.secrets[secret["name"]][secret["key"]].decode()
        return fields[source["fieldRef"]["fieldPath"]] if source else entry["value"]

    def _prepare(self, volume, folder, group):
        """A volume belongs to root, and the pod reaches it through its fsGroup."""
        claim, secret = volume.get("persistentVolumeClaim", {}), volume.get("secret")
        assert claim or secret or "emptyDir" in volume
        folder = self.claim(claim["claimName"]) if claim else folder
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        for item in secret["items"] if secret else []:
            file = folder / "..data" / item["path"]
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(self.secrets[secret["secretName"]][item["key"]])
            file.chmod(secret["defaultMode"])
            (folder / item["path"]).symlink_to(file.relative_to(folder))
        return folder, bool(secret or claim.get("readOnly"))
