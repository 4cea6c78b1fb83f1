"""Several hosts on one machine: network namespaces on a bridge, which has a namespace of its own."""

import contextlib
import ctypes
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator

CLONE_NEWNET = 0x40000000
SUBNET = "10.77.0"  # It exists only inside the namespaces.


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


def join(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


class NoNamespacesError(Exception):
    pass


class Host:
    def __init__(self, namespace: str, address: str, hub: str) -> None:
        self.namespace = namespace
        self.address = address
        self._hub = hub
        self.port = f"port{address.rpartition('.')[2]}"  # The bridge's end of its cable.

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets, threads and processes that this thread makes meanwhile stay on the host."""
        with open("/proc/thread-self/ns/net") as before, open(f"/run/netns/{self.namespace}") as inside:
            join(inside.fileno())
            try:
                yield
            finally:
                join(before.fileno())

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Its packets vanish in both directions, and no socket is told."""
        ip("-n", self._hub, "link", "set", self.port, "nomaster")
        try:
            yield
        finally:
            ip("-n", self._hub, "link", "set", self.port, "master", "bridge0")


class Network:
    """`hub` is the host that holds the bridge, and so cannot be cut off. No route leads elsewhere."""

    def __init__(self) -> None:
        if not shutil.which("ip"):
            raise NoNamespacesError("network namespaces need iproute2")
        self._prefix = f"lorafleet-{os.getpid()}-{secrets.token_hex(3)}"
        self._hosts: list[Host] = []
        try:
            self.hub = self._add_namespace()
        except subprocess.CalledProcessError as error:
            raise NoNamespacesError(f"cannot make a network namespace: {error.stderr.decode()}") from error
        ip("-n", self.hub.namespace, "link", "add", "bridge0", "type", "bridge")
        self._bring_up(self.hub, "bridge0")

    def add_host(self) -> Host:
        host = self._add_namespace()
        hub = ("-n", self.hub.namespace, "link")
        ip(*hub, "add", host.port, "type", "veth", "peer", "name", "eth0", "netns", host.namespace)
        ip(*hub, "set", host.port, "master", "bridge0", "up")
        self._bring_up(host, "eth0")
        return host

    def close(self) -> None:
        for host in self._hosts:
            ip("netns", "delete", host.namespace)

    def _add_namespace(self) -> Host:
        number = len(self._hosts) + 1
        host = Host(f"{self._prefix}-{number}", f"{SUBNET}.{number}", f"{self._prefix}-1")
        ip("netns", "add", host.namespace)
        self._hosts.append(host)
        ip("-n", host.namespace, "link", "set", "lo", "up")
        return host

    @staticmethod
    def _bring_up(host: Host, device: str) -> None:
        # A bridge would otherwise take a port's hardware address, and change it as ports come and go.
        hardware = f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"
        ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", device)
        ip("-n", host.namespace, "link", "set", device, "address", hardware, "up")
