"""Writes the fixture of a release: python -m tests.released.write BINARY tests/released/COMMIT.tar.gz"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.harness.adapters import save_adapter
from tests.harness.archives import tar_of
from tests.harness.checkpoints import save_checkpoint
from tests.harness.client import wait_for
from tests.harness.processes import Launcher
from tests.jobs import batches
from tests.released.state import LINES, state_of
from tests.tenants.keys import holder, operated, usage, write_keys

TINY = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


def write(launcher, scratch, folder):
    model = save_checkpoint("llama", folder / "model", **TINY)
    data, keys = ("--data-dir", folder / "data"), ("--api-keys", write_keys(scratch))

    def archive(name, **options):
        return tar_of(save_adapter(model, scratch / name, 2, **options))

    operator = operated(launcher.start("serve", model, *data, *keys))
    acme = holder(operator, "sk-acme-admin")
    for response in (
        operator.upload("shared", archive("first")),
        operator.upload("shared", archive("second"), activate="false"),
        operator.patch("shared", canary_version=2, canary_share=0.25),
        operator.upload("dora", archive("dora", use_dora=True)),
        acme.upload("private", archive("acme")),
        holder(operator, "sk-bolt-admin").upload("private", archive("bolt")),
        holder(operator, "sk-bolt-admin").patch("private", disabled=True),
    ):
        response.raise_for_status()
    batches.finish(acme, batches.submit(acme, [*LINES, batches.line("bad", "missing")], metadata={"a": "b"}))
    batches.interactive(holder(operator, "sk-bolt-user"), "shared@1")
    wait_for(lambda: sum(row["requests"] for row in usage(operator)["data"]) > len(LINES), "the usage")
    operator.process.stop()

    # With no worker, the second job stays unfinished.
    endpoint = launcher.reserve_endpoint()
    launcher.start("scheduler", model, "--listen", endpoint, *data)
    operator = operated(launcher.start("gateway", model, "--scheduler", endpoint, *keys), replicas=0)
    batches.submit(holder(operator, "sk-acme-user"), LINES)
    (folder / "state.json").write_text(json.dumps(state_of(operator), indent=1))
    (folder / "backup.tar").write_bytes(operator.http.get("/v1/backup").raise_for_status().content)


def main():
    binary, output = (Path(argument).resolve() for argument in sys.argv[1:])
    # Relative paths, since an adapter's config records its base's.
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        scratch, folder = Path(), Path("release")
        with contextlib.closing(Launcher(binary, scratch)) as launcher:
            write(launcher, scratch, folder)
        with tarfile.open(output, "w:gz") as archive:
            archive.add(folder, ".")


if __name__ == "__main__":
    main()
