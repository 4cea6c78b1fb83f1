"""Writes docs/flags.md from the program's help, and docs/routes.md from its OpenAPI document."""

import argparse
import json
import re
import socket
import subprocess
import tempfile
import urllib.request
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
ROLES = ("serve", "gateway", "scheduler", "worker")
GROUPS = ("adapter", "batch", "training", "quarantine", "api-key")
LONE_COMMANDS = ("chat", "train", "status", "drain", "usage", "backup", "restore")
FLAGS_START = """# Flags

`make reference` writes this page from `--help`. Defaults are in parentheses.
Each flag is also a [variable and a TOML key](configuration.md).
"""
ROUTES_START = """# Routes

`make reference` writes this page from `GET /openapi.json`, which also has every field.
[api.md](api.md) explains requests. A route that names no [role](tenants.md#keys-and-roles) takes any key.
"""

Commands = tuple[str, ...]


def help_of(program: Path, command: str) -> str:
    return subprocess.check_output([program, *command.split(), "--help"], text=True)


def items_of(text: str) -> list[str]:
    """A line of Markdown for each flag. A long flag has its meaning on the next line."""
    flags = re.findall(r"^  (--\S+(?: \S+)?)(?:  +|\n +| *$)(.*)", text, re.MULTILINE)
    return [f"- `{flag}`: {meaning}" for flag, meaning in flags]


def by_commands(helps: dict[str, str]) -> dict[Commands, list[str]]:
    takers = defaultdict(list)
    for command, text in helps.items():
        for item in items_of(text):
            takers[item].append(command)
    groups = defaultdict(list)
    for item, commands in takers.items():
        groups[tuple(commands)].append(item)
    return groups


def sections(helps: dict[str, str], title_of_all: str) -> str:
    def title(commands: Commands) -> str:
        others = [command for command in helps if command not in commands]
        if len(others) >= len(commands) or (others and len(commands) < len(ROLES)):
            return ", ".join(commands)
        return title_of_all + (f" but {', '.join(others)}" if others else "")

    groups = sorted(by_commands(helps).items(), key=lambda group: -len(group[0]))
    return "".join(f"\n## {title(commands)}\n\n" + "\n".join(items) + "\n" for commands, items in groups)


def flags_page(program: Path) -> str:
    clients = [*LONE_COMMANDS]
    for group in GROUPS:
        clients += dict.fromkeys(
            re.findall(rf"^  lorafleet ({group} \w+)", help_of(program, group), re.MULTILINE)
        )
    parts = (("All roles", ROLES), ("All client commands", clients), ("bench", ("bench",)))
    return FLAGS_START + "".join(
        sections({command: help_of(program, command) for command in commands}, title)
        for title, commands in parts
    )


def openapi_of(program: Path) -> Any:
    with tempfile.TemporaryDirectory() as model, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        Path(model, "config.json").write_text('{"model_type": "llama"}')
        # It serves the document without ever reaching a scheduler.
        command = [
            str(program),
            "gateway",
            model,
            "--port",
            "0",
            "--scheduler",
            f"tcp://127.0.0.1:{silent.getsockname()[1]}",
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={}) as gateway:
            try:
                url = next(
                    found[1]
                    for line in gateway.stderr or ()
                    if (found := re.search(r"listening on (\S+)", line))
                )
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return json.load(direct.open(f"{url}/openapi.json"))
            finally:
                gateway.kill()


def routes_page(program: Path) -> str:
    by_tag = defaultdict(list)
    for path, methods in openapi_of(program)["paths"].items():
        for method, route in methods.items():
            if method == "parameters":
                continue
            role = "no key" if route.get("security") == [] else route.get("x-least-role", "user")
            needs = "" if role == "user" else f" ({role})"
            by_tag[route["tags"][0]].append(f"- `{method.upper()} {path}`: {route['summary']}{needs}")
    return ROUTES_START + "".join(
        f"\n## {tag}\n\n" + "\n".join(items) + "\n" for tag, items in by_tag.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "docs")
    options = parser.parse_args()
    (options.output / "flags.md").write_text(flags_page(options.program))
    (options.output / "routes.md").write_text(routes_page(options.program))


if __name__ == "__main__":
    main()
