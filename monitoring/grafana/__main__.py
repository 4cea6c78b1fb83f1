"""Writes each dashboard's JSON to the folder given, or to monitoring/dashboards/."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import adapters, fleet, replica


def write_dashboards(folder: Path) -> None:
    for name, board in (
        ("fleet", fleet.build()),
        ("adapters", adapters.build()),
        ("replica", replica.build()),
    ):
        text = json.dumps(board.build(), cls=JSONEncoder, indent=1, sort_keys=True)
        (folder / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    write_dashboards(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "dashboards")
