// One side of a comparison: a stack of adapters at their strengths, and its own conversation.
import { streamChat } from "./api.js";
import { box, button, count, counted, element, empty, failure, fill, muted } from "./dom.js";

export const MODEL_LIST = "models";

class AdapterRow {
  constructor(name, onRemove) {
    const properties = { value: name, placeholder: "Base model", list: MODEL_LIST, ariaLabel: "Adapter" };
    this.name = element("input", { ...properties, spellcheck: false, oninput: () => this.update() });
    this.slider = element("input", {
      type: "range",
      min: -1,
      max: 2,
      step: 0.05,
      value: 1,
      ariaLabel: "Strength",
    });
    this.slider.oninput = () => this.update();
    this.shown = element("output");
    this.strength = box(
      "strength",
      element("span", { className: "muted" }, "Strength"),
      this.slider,
      this.shown,
    );
    const remove = button("×", onRemove, { className: "quiet", ariaLabel: "Remove", title: "Remove" });
    this.node = box("adapter-row", this.name, remove, this.strength);
    this.update();
  }

  update() {
    this.strength.style.visibility = this.name.value.trim() ? "" : "hidden";
    this.shown.value = this.slider.valueAsNumber.toFixed(2);
  }
}

export class Column {
  /** `onEmptied` is called when its last row is removed. */
  constructor(name, colour, onEmptied) {
    this.colour = colour;
    this.onEmptied = onEmptied;
    this.rows = [];
    this.rowsNode = box("stack");
    this.turnsNode = element("div", {
      className: "stack turns",
      role: "log",
      tabIndex: 0,
      ariaLabel: "Conversation",
    });
    const addRow = button("+ Stack another adapter", () => this.addRow("").name.focus(), {
      className: "quiet",
    });
    this.node = element(
      "section",
      { className: `card stack column series-${colour}` },
      this.rowsNode,
      box("row", addRow),
      this.turnsNode,
    );
    this.addRow(name);
    this.clear();
  }

  addRow(name) {
    const row = new AdapterRow(name, () => {
      if (this.rows.length === 1) return this.onEmptied(this);
      this.rows.splice(this.rows.indexOf(row), 1);
      row.node.remove();
      this.rows[0].name.focus();
    });
    this.rows.push(row);
    this.rowsNode.append(row.node);
    return row;
  }

  clear() {
    this.turns = [];
    fill(this.turnsNode, empty("No messages yet"));
  }

  forgetLastTurn() {
    this.turns.pop()?.node.remove();
  }

  async ask(question, { system, ...settings }, signal) {
    const messages = system ? [{ role: "system", content: system }] : [];
    for (const turn of this.turns.filter(({ answer }) => answer)) {
      messages.push({ role: "user", content: turn.question }, { role: "assistant", content: turn.answer });
    }
    messages.push({ role: "user", content: question });
    const adapters = this.rows
      .map((row) => ({ name: row.name.value.trim(), strength: row.slider.valueAsNumber }))
      .filter(({ name }) => name);

    const turn = { question, answer: "", node: box("stack", box("question text", question)) };
    if (this.turns.push(turn) === 1) fill(this.turnsNode);
    this.turnsNode.append(turn.node);
    this.turnsNode.scrollTop = this.turnsNode.scrollHeight;
    turn.node.ariaBusy = "true";
    await this.showReply(streamChat({ ...settings, messages, adapters }, signal), turn, signal);
    turn.node.ariaBusy = "false";
  }

  async showReply(chunks, turn, signal) {
    const thought = box("muted text");
    const thinking = element("details", { hidden: true }, element("summary", {}, "Thinking"), thought);
    const answer = box("answer text");
    const summary = muted("Waiting…");
    turn.node.append(thinking, answer, summary);
    const sent = performance.now();
    let firstMs;
    let isCut = false;
    try {
      for await (const { choices, usage, adapter_versions: versions } of chunks) {
        const log = this.turnsNode;
        const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
        firstMs ??= performance.now() - sent;
        const delta = choices[0]?.delta ?? {};
        isCut ||= choices[0]?.finish_reason === "length";
        thinking.hidden &&= !delta.reasoning;
        thought.textContent += delta.reasoning ?? "";
        turn.answer += delta.content ?? "";
        answer.textContent = turn.answer;
        const rate = usage && (1000 * usage.completion_tokens) / (performance.now() - sent);
        const figures = usage
          ? [
              counted(usage.completion_tokens, "token"),
              `first in ${count(firstMs)} ms`,
              `${count(rate)} a second`,
            ]
          : [];
        summary.textContent = [
          versions.join(" + ") || "base",
          ...figures,
          ...(isCut ? ["cut at the limit"] : []),
        ].join(" · ");
        if (follows) log.scrollTop = log.scrollHeight;
      }
    } catch (error) {
      summary.replaceWith(signal.aborted ? muted("Stopped") : failure(error.message));
    }
  }
}
