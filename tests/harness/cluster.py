"""A scheduler, a gateway and workers as separate processes, which a test may pause, kill and restart."""

from collections.abc import Sequence
from pathlib import Path

from tests.harness.processes import Argument, Launcher, Process, Server


class Cluster:
    """Ready when constructed. `flags` go to every role."""

    def __init__(
        self,
        launcher: Launcher,
        model: Path,
        *flags: Argument,
        workers: int = 1,
        scheduler_flags: Sequence[Argument] = (),
        gateway_flags: Sequence[Argument] = (),
    ) -> None:
        self._launcher = launcher
        self._model = model
        self._flags = flags
        self.endpoint = launcher.reserve_endpoint()
        self.scheduler = launcher.start(
            "scheduler", model, "--listen", self.endpoint, *flags, *scheduler_flags
        )
        self.workers: list[Process] = []
        for _ in range(workers):
            self.add_worker()
        self.gateway = Server(
            launcher.start("gateway", model, "--scheduler", self.endpoint, *flags, *gateway_flags)
        )
        if workers:
            self.gateway.wait_until_ready(workers)

    def add_worker(self, *own_flags: Argument) -> None:
        """Its replica's id is its index in `workers`."""
        flags = ("--scheduler", self.endpoint, "--name", len(self.workers), *self._flags, *own_flags)
        self.workers.append(self._launcher.start("worker", self._model, *flags))

    def restart_scheduler(self) -> None:
        """On the same address and data folder."""
        role, model, *flags = self.scheduler.command[1:]
        self.scheduler = self._launcher.start(role, model, *flags)
