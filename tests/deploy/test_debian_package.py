"""`cmake --install` and the .deb. deploy/debian/check.sh, which is slower, installs it in a clean root."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.deploy.programs import ROOT, attempt, output_of
from tests.harness.client import request
from tests.harness.processes import Process, Server

BUILD = Path(os.environ.get("LORAFLEET_BIN_DIR", ROOT / "build/bin")).resolve().parent


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (file,) = folder.glob("lorafleet_*.deb")
    output_of("dpkg-deb", "--raw-extract", file, folder / "root")
    return folder / "root"


def test_cmake_install_stays_within_its_prefix(tmp_path):
    output_of(
        "cmake", "--install", BUILD, "--component", "server", "--prefix", "/opt/x", env={"DESTDIR": tmp_path}
    )
    assert [path.name for path in tmp_path.iterdir()] == ["opt"]
    assert (tmp_path / "opt/x/lib/systemd/system/lorafleet.service").is_file()
    assert subprocess.check_output([tmp_path / "opt/x/bin/lorafleet", "--version"], text=True).startswith(
        "lorafleet"
    )


def test_the_package_depends_on_its_libraries_and_keeps_an_edited_config(package):
    depends = re.search(r"^Depends: (.*)", (package / "DEBIAN/control").read_text(), re.M)[1]
    assert all(name in depends for name in ("libzmq5", "libcaf-core", "libsqlite", "ca-certificates"))
    assert "-dev" not in depends
    kept = (package / "DEBIAN/conffiles").read_text().split()
    assert kept == [
        f"/{path.relative_to(package)}" for path in (package / "etc").rglob("*") if path.is_file()
    ]
    assert list(package.glob("usr/share/lorafleet/monitoring/rules/*.yml"))
    output_of("shellcheck", *(package / "DEBIAN" / name for name in ("postinst", "prerm", "postrm")))


@pytest.mark.parametrize("unit", ["lorafleet.service", "lorafleet@worker.service"])
def test_systemd_has_no_remark_on_the_units(package, unit):
    done = attempt("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", "--root", package, unit)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_units_command_serves_with_the_packaged_config(package, llama, tmp_path):
    unit = (package / "usr/lib/systemd/system/lorafleet.service").read_text()
    name, role, flag, config = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.M)[1])
    command = [package / "usr/bin" / name, role, flag, f"{package}{config}", "--model", llama, "--port", 0]
    process = Process(
        [*command, "--data-dir", tmp_path, "--device", "cpu", "--pool-memory", "64MiB"], tmp_path / "log"
    )
    try:
        server = Server(process)
        server.wait_until_ready()
        assert len(server.complete(request([5, 6], model=str(llama), max_tokens=4)).tokens) == 4
    finally:
        process.stop()
