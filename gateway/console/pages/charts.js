// Line and bar charts. The plot stretches to its card, and the labels around it are ordinary text.
import { box, count, element, fill } from "./dom.js";

const SIDE = 100;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

// The least of 1, 2 and 5 times a power of ten that is at least the value.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 2, 5, 10].find((step) => power * step >= value);
}

function frame(title, top, marks, ends, ...below) {
  const plot = shape(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${SIDE} ${SIDE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": title,
    },
    marks,
  );
  const axis = box(
    "axis muted",
    ends.map((text) => element("span", {}, text)),
  );
  return element(
    "figure",
    { className: "card stack" },
    element("h2", {}, title),
    box("", box("muted", top), plot, axis),
    below,
  );
}

/** Each item is a series' number and its text. */
export function legend(items) {
  return element(
    "ul",
    { className: "legend" },
    items.map(([series, text]) => element("li", { className: `series-${series}` }, text)),
  );
}

/** `lines` has values by name, the newest last, and null where there is none. `slots` of them fill the width. */
export function lineChart({ title, unit, lines, slots, ends, digits }) {
  const written = (value) => (digits ? value.toFixed(digits) : count(value));
  const top = roundUp(Math.max(0, ...Object.values(lines).flat()));
  const marks = Object.values(lines).map((values, series) => {
    const xOf = (index) => (SIDE * (slots - values.length + index)) / (slots - 1);
    const points = values.flatMap((value, index) =>
      value === null ? [] : [[xOf(index), SIDE - (SIDE * value) / top]],
    );
    if (points.length === 0) return null;
    const area = [[points[0][0], SIDE], ...points, [points.at(-1)[0], SIDE]];
    const line = [points[0], ...points];
    return shape(
      "g",
      { class: `series-${series}` },
      shape("polygon", { points: area.join(" ") }),
      shape("polyline", { points: line.join(" ") }),
    );
  });
  const latest = Object.entries(lines).map(([name, values], series) => {
    const value = values.findLast((one) => one !== null);
    return [series, `${name}: ${value === undefined ? "none yet" : written(value)}`];
  });
  return frame(title, `${count(top)} ${unit}`, marks, ends, legend(latest));
}

/** Each bar has a `label`, and a value for each of `names`, which are stacked. */
export function barChart({ title, unit, names, bars, ends }) {
  const top = roundUp(Math.max(0, ...bars.map(({ values }) => values.reduce((a, b) => a + b))));
  const width = SIDE / bars.length;
  const marks = bars.map(({ label, values }, index) => {
    let y = SIDE;
    return values.map((value, series) => {
      const height = (SIDE * value) / top;
      y -= height;
      const place = { x: width * (index + 0.12), y, width: 0.76 * width, height };
      return shape(
        "rect",
        { class: `series-${series}`, ...place },
        shape("title", {}, `${label}, ${names[series]}: ${count(value)}`),
      );
    });
  });
  return frame(title, `${count(top)} ${unit}`, marks, ends, legend([...names.entries()]));
}
