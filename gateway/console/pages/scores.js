// The scores page: classifies, embeds or reranks some texts with any model.
import { call, listAll } from "./api.js";
import { box, element, failure, field, fill, form, table } from "./dom.js";

const SHOWN_NUMBERS = 6;
const numbers = (values) =>
  values
    .slice(0, SHOWN_NUMBERS)
    .map((value) => value.toFixed(4))
    .join(", ") + (values.length > SHOWN_NUMBERS ? `, … (${values.length} in all)` : "");

const post = (path, json, signal) => call(path, { method: "POST", json, signal });

// Each gives a table's headings and rows.
const TASKS = {
  async Classify({ model, texts }, signal) {
    const { data } = await post("classify", { model, input: texts }, signal);
    return [
      ["Text", "Label", "Probabilities"],
      data.map((item) => [texts[item.index], item.label, numbers(item.probs)]),
    ];
  },
  async Embed({ model, texts }, signal) {
    const { data } = await post("v1/embeddings", { model, input: texts }, signal);
    return [["Text", "Embedding"], data.map((item) => [texts[item.index], numbers(item.embedding)])];
  },
  async Rerank({ model, texts, query }, signal) {
    const { results } = await post("v1/rerank", { model, query, documents: texts }, signal);
    return [["Text", "Score"], results.map((item) => [item.document.text, numbers([item.relevance_score])])];
  },
};

const choice = (names) =>
  element(
    "select",
    {},
    names.map((name) => element("option", { value: name }, name)),
  );

export async function scoresPage(_key, signal) {
  const model = choice((await listAll("v1/models")).map(({ id }) => id));
  const task = choice(Object.keys(TASKS));
  const query = element("input", { type: "text" });
  const texts = element("textarea", { rows: 6, required: true });
  const output = box("output");
  const run = async () => {
    const lines = texts.value.split("\n").filter((line) => line.trim());
    try {
      const asked = { model: model.value, texts: lines, query: query.value };
      fill(output, box("card", table("Results", ...(await TASKS[task.value](asked, signal)))));
    } catch (error) {
      fill(output, failure(error.message));
    }
  };
  return box(
    "stack",
    form(
      "card stack",
      run,
      box("row", field("Model", model), field("Task", task), field("Query, to rerank", query)),
      field("Texts, one a line", texts),
      box("row", element("button", { type: "submit", className: "primary" }, "Run")),
    ),
    output,
  );
}
