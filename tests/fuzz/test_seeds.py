"""Every fuzz target builds, and its parsers take every seed: one that is refused would explore little."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fuzz.seeds import SEEDS, write_seeds

BIN_DIR = Path(os.environ.get("LORAFLEET_BIN_DIR", Path(__file__).resolve().parents[2] / "build" / "bin"))


@pytest.mark.parametrize("target", SEEDS)
def test_the_seeds_are_accepted_and_a_cut_one_is_not(target, tmp_path):
    def replay(*files):
        environment = {**os.environ, "LORAFLEET_FUZZ_REFUSALS": "1"}
        return subprocess.check_output([BIN_DIR / f"fuzz_{target}", *files], env=environment, text=True)

    seeds = write_seeds(target, tmp_path)
    assert replay(*seeds).splitlines() == [f"replaying {seed}" for seed in seeds]
    seeds[0].write_bytes(seeds[0].read_bytes()[:40])
    assert "refused: " in replay(seeds[0])
