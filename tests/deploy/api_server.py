"""A real kube-apiserver with etcd, on loopback. It has no controllers and no nodes, so nothing runs."""

import contextlib
import json
import secrets
import ssl
import time

import httpx

from tests.deploy.programs import output_of, program
from tests.harness.processes import Process, free_endpoint

STARTUP_S = 300


def free_port():
    return free_endpoint().rpartition(":")[2]


def eventually(condition, what):
    deadline = time.monotonic() + STARTUP_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.25)


def flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class ApiServer:
    def __init__(self, folder, stack: contextlib.ExitStack):
        etcd, api_server = program("etcd"), program("kube-apiserver")
        store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        token, key, certificate = secrets.token_hex(16), folder / "accounts.key", folder / "apiserver.crt"
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        output_of("openssl", "genrsa", "-out", key, 2048)
        store_flags = flags(
            data_dir=folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        stack.callback(Process([etcd, *store_flags], folder / "etcd.log").kill)
        server_flags = flags(
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            etcd_servers=store,
            cert_dir=folder,
            token_auth_file=folder / "tokens.csv",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )
        process = Process([api_server, *server_flags], folder / "apiserver.log")
        stack.callback(process.kill)

        eventually(lambda: process.assert_running() or "Serving securely" in process.log(), "kube-apiserver")
        url = f"https://127.0.0.1:{port}"
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
            timeout=STARTUP_S,
        )
        stack.enter_context(self.http)
        eventually(lambda: process.assert_running() or self.http.get("/readyz").is_success, "/readyz")

        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.touch(0o600)
        config = {
            "clusters": [
                {"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def create(self, item, **query) -> httpx.Response:
        """Unknown and repeated fields are errors."""
        version, namespace = item["apiVersion"], item["metadata"].get("namespace")
        plural = item["kind"].lower().replace("policy", "policie") + "s"
        parts = [
            "apis" if "/" in version else "api",
            version,
            namespace and f"namespaces/{namespace}",
            plural,
        ]
        return self.http.post(
            "/".join(filter(None, parts)), json=item, params={"fieldValidation": "Strict"} | query
        )

    def define(self, definition):
        self.create(definition).raise_for_status()
        spec = definition["spec"]
        listing = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        eventually(lambda: self.http.get(listing).is_success, listing)

    def add_namespace(self, name, pod_security):
        labels = {"pod-security.kubernetes.io/enforce": pod_security}
        for kind, metadata in [
            ("Namespace", {"name": name, "labels": labels}),
            ("ServiceAccount", {"name": "default", "namespace": name}),
        ]:
            self.create({"apiVersion": "v1", "kind": kind, "metadata": metadata}).raise_for_status()
