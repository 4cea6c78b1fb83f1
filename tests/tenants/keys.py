"""A keys file for three tenants and an operator, and clients that hold its keys."""

import hashlib

from tests.harness.client import Client, wait_for
from tests.harness.processes import Server

OPERATOR = "sk-operator"
HOLDERS = {
    f"sk-{tenant}-{role}": (tenant, role) for tenant in ("acme", "bolt", "cora") for role in ("user", "admin")
}


def keys_text(terms=""):
    """The operator's key is given as its SHA-256."""
    entries = [f'sha256 = "{hashlib.sha256(OPERATOR.encode()).hexdigest()}"\nrole = "operator"']
    entries += [f'key = "{key}"\ntenant = "{name}"\nrole = "{role}"' for key, (name, role) in HOLDERS.items()]
    return "".join(f"[[keys]]\n{entry}\n\n" for entry in entries) + terms


def write_keys(folder, terms=""):
    file = folder / "keys.toml"
    file.write_text(keys_text(terms))
    return file


def holder(server, key, **query):
    client = Client(server.url)
    client.http.headers["Authorization"] = f"Bearer {key}"
    client.http.params = query
    return client


def operated(process, replicas=1):
    """The process's gateway as its operator sees it, once that many replicas are ready."""
    server = Server(process)
    server.http.headers["Authorization"] = f"Bearer {OPERATOR}"
    wait_for(lambda: server.http.get("/v1/cluster").json()["scheduler_connected"], "the scheduler")
    if replicas:
        server.wait_until_ready(replicas)
    return server


def usage(client, **query):
    return client.http.get("/v1/usage", params=query).raise_for_status().json()
