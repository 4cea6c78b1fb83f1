// Builds elements. Strings always become text, never markup.

/** Properties that the element has are set, and the rest become attributes. Empty children are left out. */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name in node && name !== "list") node[name] = value;
    else node.setAttribute(name, value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Number.POSITIVE_INFINITY).filter((child) => child || child === 0));
  return node;
}

export const box = (className, ...children) => element("div", { className }, children);
export const muted = (text) => element("p", { className: "muted text" }, text);
export const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);
export const failure = (text) => element("p", { className: "notice bad", role: "alert" }, text);
export const empty = (title, ...advice) => box("empty", element("strong", {}, title), advice);

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

export function field(label, control, className = "") {
  return element("label", { className: `field ${className}` }, element("span", {}, label), control);
}

export function form(className, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return element("form", { className, onsubmit }, children);
}

/** A number is written with separators, and its column is set to the right. */
export function table(label, headings, rows) {
  const classOf = (index) => ({ className: typeof rows[0][index] === "number" ? "number" : "" });
  const cell = (value, index) =>
    element("td", classOf(index), typeof value === "number" ? count(value) : value);
  const head = element(
    "tr",
    {},
    headings.map((text, index) => element("th", classOf(index), text)),
  );
  const body = rows.map((cells) => element("tr", {}, cells.map(cell)));
  const whole = element("table", {}, element("thead", {}, head), element("tbody", {}, body));
  return element("section", { className: "scroll", tabIndex: 0, ariaLabel: label }, whole);
}

export function tiles(pairs) {
  const tile = ([name, value]) =>
    box("card", element("dt", { className: "muted" }, name), element("dd", {}, value));
  return element("dl", { className: "tiles" }, pairs.map(tile));
}

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Number((100 * share).toFixed(2))}%`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return `${count(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export function time(unixSeconds) {
  return new Date(1000 * unixSeconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
