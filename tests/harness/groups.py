"""Checkpoints that divide over several ranks, and a cluster whose replicas a test starts and stops."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from tests.harness.checkpoints import save_checkpoint
from tests.harness.network import Host
from tests.harness.processes import Argument, Launcher, Process, Server

# With 2 KV heads, 4 ranks hold copies. Fully sharded, 4 ranks get unequal shares of 192 columns.
NARROW = {"hidden_size": 192, "intermediate_size": 288, "num_attention_heads": 8}
CHANGES: dict[str, tuple[str, dict[str, int]]] = {
    "llama": ("llama", NARROW),
    "llama3": ("llama3", NARROW),
    "llama-biased": ("llama-biased", NARROW | {"num_key_value_heads": 8}),
    "mistral": ("mistral", NARROW),
    "qwen2": ("qwen2", NARROW | {"num_key_value_heads": 4}),
    "qwen3": ("qwen3", NARROW),
    "granite": ("granite", NARROW),
    "phi3": ("phi3", {"intermediate_size": 1184}),  # A rank's slice still spans several tiles.
    "gpt2": ("gpt2", {"n_embd": 96, "n_head": 4}),  # Fully sharded, one of 4 ranks gets no columns.
    "sixteen-heads": (
        "llama",
        {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 16, "num_key_value_heads": 8},
    ),
}


def save_divisible(name: str, folder: Path) -> Path:
    family, changes = CHANGES[name]
    return save_checkpoint(family, folder, **changes)


class Fleet:
    """A scheduler and a gateway, with no replica yet. On the `network` fixture, give its `hub`."""

    def __init__(
        self,
        launcher: Launcher,
        model: Path,
        *scheduler_flags: Argument,
        flags: Sequence[Argument] = (),
        hub: Host | None = None,
    ) -> None:
        self._launcher = launcher
        self._model = model
        self._flags = (*flags, "--insecure") if hub and "--link-keys" not in flags else tuple(flags)
        self.endpoint = f"tcp://{hub.address}:5555" if hub else launcher.reserve_endpoint()
        self.scheduler = launcher.start(
            "scheduler", model, "--listen", self.endpoint, *self._flags, *scheduler_flags
        )
        self.gateway = Server(launcher.start("gateway", model, "--scheduler", self.endpoint, *self._flags))

    def start_worker(self, *flags: Argument, host: Host | None = None) -> Process:
        with host.entered() if host else contextlib.nullcontext():
            return self._launcher.start(
                "worker", self._model, "--scheduler", self.endpoint, *self._flags, *flags
            )

    def start_group(self, hosts: Sequence[Host | None], *flags: Argument) -> list[Process]:
        """The replica "group", with a node on each host; None is this one. It has a rank a node, or --tp."""
        group = (
            "--group",
            "group",
            "--nodes",
            len(hosts),
            *(() if "--tp" in flags else ("--tp", len(hosts))),
        )
        return [
            self.start_worker(*group, "--node-rank", i, *flags, host=host) for i, host in enumerate(hosts)
        ]

    def replica(self, name: str) -> dict[str, object]:
        return next((replica for replica in self.gateway.replicas() if replica["id"] == name), {})

    def restart_scheduler(self) -> None:
        self.scheduler.kill()
        role, model, *flags = self.scheduler.command[1:]
        self.scheduler = self._launcher.start(role, model, *flags)
