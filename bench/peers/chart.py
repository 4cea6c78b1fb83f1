"""Draws throughput against distinct adapters from benchmarks' JSON lines, and prints it as SVG.

It reads the lines whose "case" is "adapters". Each device gets a panel, and each server and weight type a
curve. Where two lines give the same point, the later one counts.
"""

import argparse
import fileinput
import json
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html import escape

WIDTH, HEIGHT = 420, 290  # Of a panel.
LEFT, RIGHT, TOP, BOTTOM = 56, 400, 66, 244  # Of its plot.
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = {"float32": "5 4"}

Series = tuple[str, str]  # A server and a weight type.


@dataclass
class Panel:
    title: str
    curves: dict[Series, dict[int, float]] = field(default_factory=dict)

    def counts(self) -> list[int]:
        return sorted({count for curve in self.curves.values() for count in curve})

    def ticks(self) -> list[float]:
        """Round rates, from zero to the highest or just past it."""
        highest = max(1.0, *(rate for curve in self.curves.values() for rate in curve.values()))
        power = 10.0 ** math.floor(math.log10(highest / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if highest <= 5 * power * factor)
        return [step * index for index in range(math.ceil(highest / step) + 1)]

    def x(self, count: int) -> float:
        least, most = self.counts()[0], self.counts()[-1]
        share = math.log(count / least) / math.log(most / least) if most > least else 0.5
        return round(LEFT + 12 + share * (RIGHT - LEFT - 24), 1)

    def y(self, rate: float) -> float:
        return round(BOTTOM - rate / self.ticks()[-1] * (BOTTOM - TOP), 1)


def read_panels(lines: Iterable[str]) -> list[Panel]:
    panels: dict[str, Panel] = {}
    for line in map(json.loads, filter(str.strip, lines)):
        if line.get("case") != "adapters" or line["adapters"] < 1:
            continue
        hardware = line["hardware"]
        if threads := line.get("threads"):
            hardware += f", {threads} thread{'s' if threads > 1 else ''}"
        title = f"{line['device'].upper()}: {hardware}, {line['concurrency']} requests at once"
        curves = panels.setdefault(title, Panel(title)).curves
        for server, figures in line["servers"].items():
            curves.setdefault((server, line["dtype"]), {})[line["adapters"]] = figures["tokens_per_s"]
    return list(panels.values())


def text(x: float, y: float, words: str, anchor: str = "start", attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{attributes}>{escape(words)}</text>'


def draw_axes(panel: Panel) -> Iterator[str]:
    yield text(12, 20, panel.title, attributes=' font-weight="bold"')
    for rate in panel.ticks():
        yield f'<path d="M{LEFT} {panel.y(rate)}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 6, panel.y(rate) + 4, f"{rate:,g}", "end")
    for count in panel.counts():
        yield text(panel.x(count), BOTTOM + 16, str(count), "middle")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 35, "distinct adapters", "middle")
    yield text(-(TOP + BOTTOM) / 2, 14, "tokens a second", "middle", ' transform="rotate(-90)"')


def draw_curves(panel: Panel, colours: dict[str, str]) -> Iterator[str]:
    """The legend has a column for each server and a row for each weight type."""
    servers = list(dict.fromkeys(server for server, _ in panel.curves))
    dtypes = sorted({dtype for _, dtype in panel.curves})
    for (server, dtype), curve in panel.curves.items():
        dashes = DASHES.get(dtype, "none") if len(dtypes) > 1 else "none"
        pen = f'fill="none" stroke="{colours[server]}" stroke-width="2" stroke-dasharray="{dashes}"'
        points = [(panel.x(count), panel.y(rate)) for count, rate in sorted(curve.items())]
        yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" {pen}/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colours[server]}"/>' for x, y in points)
        left = LEFT + servers.index(server) * (RIGHT - LEFT) // len(servers)
        top = 35 + 15 * dtypes.index(dtype)
        yield f'<path d="M{left} {top}h23" {pen}/>'
        yield text(left + 28, top + 4, f"{server}, {dtype}" if len(dtypes) > 1 else server)


def draw(panels: list[Panel]) -> Iterator[str]:
    servers = dict.fromkeys(server for panel in panels for server, _ in panel.curves)
    colours = {server: COLOURS[index % len(COLOURS)] for index, server in enumerate(servers)}
    size = f'width="{WIDTH * len(panels)}" height="{HEIGHT}"'
    size_and_view = f'{size} viewBox="0 0 {WIDTH * len(panels)} {HEIGHT}"'
    style = 'font-family="sans-serif" font-size="12" fill="#222"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size_and_view} {style}>'
    yield "<title>Tokens a second against distinct adapters in the batch</title>"
    yield f'<rect {size} fill="#fff"/>'
    for index, panel in enumerate(panels):
        yield f'<g transform="translate({WIDTH * index})">'
        yield from draw_axes(panel)
        yield from draw_curves(panel, colours)
        yield "</g>"
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="of JSON lines; standard input by default")
    try:
        with fileinput.input(parser.parse_args().files or ["-"]) as lines:
            panels = read_panels(lines)
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        sys.exit(f"{lines.filename()}, line {lines.filelineno()}, is no benchmark line: {error!r}")
    if not panels:
        sys.exit('no line has "case": "adapters"')
    print("\n".join(draw(panels)))


if __name__ == "__main__":
    main()
