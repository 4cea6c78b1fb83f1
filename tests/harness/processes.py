"""Starts lorafleet's roles on loopback, keeps their logs, and ends them."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tests.harness.client import BASE, PATIENCE_S, Client, Completion, Json, request, wait_for

Argument = str | int | Path

SHUTDOWN_S = 10
LOG_TAIL_CHARACTERS = 4000
# Of the caller's settings, only the switches for finding a fault on a GPU reach the servers.
FOREIGN_SETTING = re.compile("LORAFLEET_(?!CUDA_)")
GATEWAY_DEFAULTS: dict[str, Argument] = {"--port": 0, "--served-model-name": BASE}
WORKER_DEFAULTS: dict[str, Argument] = {
    "--device": "cpu",
    "--dtype": "float32",
    "--threads": 1,
    "--pool-memory": "64MiB",
}


def free_endpoint() -> str:
    """An address where nothing listens now. Launcher.reserve_endpoint gives one that stays free."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def adapter_flags(*folders: Path) -> list[str]:
    """Registers each adapter under its folder's name."""
    return [flag for folder in folders for flag in ("--adapter", f"{folder.name}={folder}")]


class Process:
    def __init__(self, command: Sequence[Argument], log_file: Path) -> None:
        self.command = [str(argument) for argument in command]
        self._log_file = log_file
        environment = {key: value for key, value in os.environ.items() if not FOREIGN_SETTING.match(key)}
        environment["LORAFLEET_DISK_CACHE_DIR"] = str(log_file.with_suffix(".cache"))
        with log_file.open("wb") as log:
            # A group of its own, so that `kill` reaches the workers of `serve` too.
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def is_running(self) -> bool:
        return self._child.poll() is None

    def assert_running(self) -> None:
        assert self.is_running(), f"{self.command[1]} exited with {self._child.returncode}:\n{self.log()}"

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            running = self.is_running()
            match = re.search(pattern, self.log())
            if not match and not running:
                self.assert_running()
            return match

        return wait_for(search, f"{pattern!r} in the log")

    def wait_for_refusal(self) -> str:
        """Asserts that the process exits by itself with an error, not a crash, and returns its log."""
        status = self._child.wait(PATIENCE_S)
        assert status > 0, f"{self.command[1]} ended with {status}:\n{self.log()}"
        return self.log()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._child.send_signal(signal.SIGSTOP)
        # The signal reaches one thread, and the others run on until that one has had a core.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        if self.is_running():
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()

    def begin_drain(self) -> None:
        self._child.terminate()

    def wait_for_exit(self) -> int:
        return self._child.wait(PATIENCE_S)

    def stop(self) -> int:
        """Asks the process to end at once, kills it if it does not, and returns its exit status."""
        self._child.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(SHUTDOWN_S)
        self.kill()
        return self._child.wait()


class Server(Client):
    """A process with a gateway in it."""

    def __init__(self, process: Process) -> None:
        super().__init__(process.wait_for_log(r"listening on (http://[\d.]+:\d+)\s")[1])
        self.process = process

    def wait_until_ready(self, replicas: int = 1) -> None:
        def is_ready() -> bool:
            self.process.assert_running()
            if self.http.get("/ready").status_code != 200:
                return False
            return sum(replica["state"] == "ready" for replica in self.replicas()) == replicas

        wait_for(is_ready, f"{replicas} ready replicas")

    def complete_together(self, bodies: Sequence[Json]) -> list[Completion]:
        """Sends while the gateway is paused, so the requests arrive at once however fast the model is."""
        with self.process.paused():
            generations = [self.start(body) for body in bodies]
        return [generation.result() for generation in generations]

    def make_resident(self, adapters: Iterable[str]) -> None:
        """Uses each adapter once, so that no request of a later batch misses the others while it loads."""
        self.complete_together([request([10, 11], name, 1) for name in adapters])


class Launcher:
    """Owns processes. A flag given to a method replaces the default of that name."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self._binary = binary
        self._folder = folder
        self._processes: list[Process] = []
        self._reservations = contextlib.ExitStack()

    def reserve_endpoint(self) -> str:
        """An address for a scheduler that its peers can be given before it starts.

        A socket that is bound but never listens keeps the port from being picked for anything else, while
        SO_REUSEADDR lets the scheduler bind it by number.
        """
        holder = self._reservations.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{holder.getsockname()[1]}"

    def start(self, role: str, model: Argument, *flags: Argument) -> Process:
        """Starts a role, and waits for nothing."""
        stem = self._folder / f"{len(self._processes)}-{role}"
        scheduler_defaults: dict[str, Argument] = {"--data-dir": stem}
        defaults = {
            "serve": GATEWAY_DEFAULTS | scheduler_defaults | WORKER_DEFAULTS,
            "gateway": GATEWAY_DEFAULTS,
            "scheduler": scheduler_defaults,
            "worker": WORKER_DEFAULTS,
        }[role]
        # A GPU's pool has its default size, unless several tests share the GPU.
        has_gpu_alone = "cuda" in flags and "PYTEST_XDIST_WORKER" not in os.environ
        if has_gpu_alone or "--gpu-memory-utilization" in flags:
            defaults = {flag: value for flag, value in defaults.items() if flag != "--pool-memory"}
        unset = [part for flag, value in defaults.items() if flag not in flags for part in (flag, value)]
        self._processes.append(Process([self._binary, role, model, *unset, *flags], stem.with_suffix(".log")))
        return self._processes[-1]

    def serve(self, model: Argument, *flags: Argument) -> Server:
        server = Server(self.start("serve", model, *flags))
        server.wait_until_ready(
            int(str(flags[flags.index("--replicas") + 1])) if "--replicas" in flags else 1
        )
        return server

    def logs(self) -> list[tuple[str, str]]:
        """A title and the end of the log, for each process."""
        return [
            (f"log of {process.command[1]} {process.pid}", process.log()[-LOG_TAIL_CHARACTERS:])
            for process in self._processes
        ]

    def close(self) -> None:
        for process in reversed(self._processes):
            process.stop()
        self._reservations.close()
