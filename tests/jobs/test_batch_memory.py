"""Memory does not grow with a job's file. `pytest -s` prints the peaks; JOB_FILE_MIB sets the size."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.harness.cluster import Cluster
from tests.jobs.batches import create, line, next_change, ok, upload

LINE_BYTES = 4190  # 50,000 lines then make 200 MiB.
SMALL_MIB = 8
LARGE_MIB = int(os.environ.get("JOB_FILE_MIB", "48"))


def peak_mib(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def run_job(server, mib, path):
    """A `request_id` comes back in the reply, so the output is large too."""
    count = min((mib << 20) // LINE_BYTES, 50_000)
    with path.open("w") as file:
        for index in range(count):
            request = line(index, prompt=[5], max_tokens=1, request_id="r" * 1000, unknown="x" * 2900)
            print(json.dumps(request).ljust(LINE_BYTES - 1), file=file)
    with path.open("rb") as file:
        batch = ok(create(server, ok(upload(server, file))["id"]))
    while batch["status"] == "in_progress":
        batch = next_change(server, batch)
    for file in (batch["input_file_id"], batch["output_file_id"]):
        with server.http.stream("GET", f"/v1/files/{file}/content") as content:
            assert sum(piece.count(b"\n") for piece in content.iter_bytes()) == count
    path.unlink()


@pytest.mark.measures
def test_memory_does_not_grow_with_the_file(launcher, llama, tmp_path):
    cluster = Cluster(launcher, llama)
    roles = {"gateway": cluster.gateway.process, "scheduler": cluster.scheduler}
    peaks = []
    for mib in (SMALL_MIB, LARGE_MIB):
        run_job(cluster.gateway, mib, tmp_path / "input.jsonl")
        peaks.append({role: round(peak_mib(process), 1) for role, process in roles.items()})
        print(f"peak MiB after a file of {mib} MiB: {peaks[-1]}")
    # Holding only the output would take 13 MiB more with the usual sizes.
    assert all(peaks[1][role] - peaks[0][role] < 8 for role in roles), peaks
