"""Runs a role as a container engine would: as process 1, on a host of its own, with a read-only root.

There is no image: the root has this machine's /usr and the binary, with the Dockerfile's variables and user.
"""

import os
import re
import signal
from pathlib import Path

import psutil

from tests.deploy.programs import ROOT, program
from tests.harness.network import Host
from tests.harness.processes import Process

DOCKERFILE = (ROOT / "deploy/docker/cpu.Dockerfile").read_text()
IMAGE_VARIABLES = dict(pair.split("=") for pair in re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1].split())
IMAGE_USER = int(re.search(r"^USER (\d+)", DOCKERFILE, re.M)[1])
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/alternatives")


def start_container(
    binary: Path,
    folder: Path,
    host: Host,
    *,
    command: list[str],
    variables: dict[str, str],
    mounts: dict[str, tuple[Path, bool]],
    names: dict[str, str],
    user: int = IMAGE_USER,
) -> Process:
    """`mounts` gives each path's source and whether it is read-only, and `names` what DNS would answer."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | names).items()]
    (folder / "hosts").write_text("".join(lines))
    (folder / "hosts").chmod(0o644)

    reports = binary.parents[1] / "reports"
    if reports.is_dir():  # A sanitized program writes there, as the container's user.
        reports.chmod(0o777)
        mounts = mounts | {str(reports): (reports, False)}

    sandbox = [program("bwrap"), "--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", folder.name]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--clearenv"]
    for path in ("/etc", "/image", *(str(Path(path).parent) for path in mounts)):
        sandbox += ["--dir", path]
    for path in SYSTEM:
        sandbox += ["--ro-bind-try", path, path]
    sandbox += ["--ro-bind", folder / "hosts", "/etc/hosts", "--ro-bind", binary, "/image/lorafleet"]
    for path, (source, read_only) in mounts.items():
        sandbox += ["--ro-bind" if read_only else "--bind", source, path]
    for name, value in ({"PATH": "/image:/usr/bin"} | IMAGE_VARIABLES | variables).items():
        sandbox += ["--setenv", name, value]
    sandbox += ["--remount-ro", "/", "--chdir", "/"]
    sandbox += ["setpriv", "--no-new-privs", "--clear-groups", f"--reuid={user}", f"--regid={user}"]
    with host.entered():
        return Process([*sandbox, *command], folder / "container.log")


def terminate(container: Process) -> int:
    """Sends SIGTERM to its process 1, and returns the exit status."""
    (first,) = psutil.Process(container.pid).children()
    os.kill(first.pid, signal.SIGTERM)
    return container.wait_for_exit()
