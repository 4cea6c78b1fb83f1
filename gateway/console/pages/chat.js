// The chat page: one question goes to the base and to several adapters, side by side.
import { listAll } from "./api.js";
import { Column, MODEL_LIST } from "./column.js";
import { box, button, element, field, fill, form, muted } from "./dom.js";

// A browser opens at most six connections to a host.
const MOST_COLUMNS = 4;

class Comparison {
  constructor(base, firstNames) {
    this.columns = [];
    this.grid = box("grid");
    this.models = element("datalist", { id: MODEL_LIST });
    this.system = element("input", { placeholder: "None" });
    this.temperature = element("input", { type: "number", min: 0, max: 2, step: "any", value: 0 });
    this.length = element("input", { type: "number", min: 1, value: 256 });
    this.input = element("textarea", {
      rows: 1,
      className: "grow",
      placeholder: "Ask them all",
      ariaLabel: "Message",
    });
    this.input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!this.running) this.submit();
    };
    this.send = element("button", { className: "primary" });
    this.again = button("Again", () => this.repeat(), {
      title: "Ask the last question under the present settings",
    });
    this.clear = button("Clear", () => this.forget());
    this.add = button("+ Column", () => this.addColumn("").rows[0].name.focus());

    const title = box("grow", element("h1", {}, "Chat"), muted(base));
    const settings = [
      field("System prompt", this.system, "grow"),
      field("Temperature", this.temperature),
      field("Most tokens", this.length),
    ];
    const onSubmit = () => (this.running ? this.running.abort() : this.submit());
    const composer = form("card row composer", onSubmit, this.input, this.send, this.again, this.clear);
    this.node = box("stack", box("row bottom", title, settings, this.add), this.grid, composer, this.models);
    for (const name of firstNames) this.addColumn(name);
  }

  addColumn(name) {
    const colour = [...Array(MOST_COLUMNS).keys()].find((free) =>
      this.columns.every((column) => column.colour !== free),
    );
    const column = new Column(name, colour, () => {
      this.columns.splice(this.columns.indexOf(column), 1);
      column.node.remove();
      if (this.columns.length === 0) this.addColumn("");
      this.update();
      this.add.focus();
    });
    this.columns.push(column);
    this.grid.append(column.node);
    this.update();
    return column;
  }

  update() {
    fill(this.send, this.running ? "Stop" : "Send");
    this.add.disabled = this.columns.length === MOST_COLUMNS;
    this.again.disabled = Boolean(this.running) || !this.lastQuestion;
    this.clear.disabled = this.again.disabled;
  }

  submit() {
    const question = this.input.value.trim();
    if (!question || !this.temperature.reportValidity() || !this.length.reportValidity()) return;
    this.input.value = "";
    this.ask(question);
  }

  repeat() {
    for (const column of this.columns) column.forgetLastTurn();
    this.ask(this.lastQuestion);
  }

  forget() {
    for (const column of this.columns) column.clear();
    this.lastQuestion = null;
    this.update();
    this.input.focus();
  }

  async ask(question) {
    this.lastQuestion = question;
    this.running = new AbortController();
    this.update();
    this.input.focus();
    const settings = {
      system: this.system.value,
      // An empty box gives NaN, which is sent as null and so takes the server's default.
      temperature: this.temperature.valueAsNumber,
      max_tokens: this.length.valueAsNumber,
      // With one seed, the columns differ only by their weights.
      seed: Math.floor(Math.random() * 2 ** 31),
    };
    await Promise.all(this.columns.map((column) => column.ask(question, settings, this.running.signal)));
    this.running = null;
    this.update();
  }
}

// The conversation outlasts a visit to another page.
let comparison;

export async function chatPage() {
  const models = await listAll("v1/models");
  const names = models.filter(({ parent }) => parent).map(({ id }) => id);
  comparison ??= new Comparison(models[0].id, ["", ...names.slice(0, 2)]);
  fill(
    comparison.models,
    names.map((value) => element("option", { value })),
  );
  return comparison.node;
}
