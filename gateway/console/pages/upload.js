// The form that takes an adapter's archive, by drop or by choice, and shows the server's verdict.
import { adapterPath, call } from "./api.js";
import { box, element, failure, field, fill, form, muted, size } from "./dom.js";

export function describe(version) {
  const parts = [
    version.ranks.length > 0 && `rank ${version.ranks.join(", ")}`,
    size(version.bytes),
    version.targets.join(", "),
  ];
  return parts.filter(Boolean).join(" · ");
}

export function cautions(version) {
  const alone = version.runs_alone && `It cannot be scaled or stacked: ${version.runs_alone}`;
  const warnings = [...version.warnings, alone].filter(Boolean);
  return [
    version.error && failure(`Not served: ${version.error}`),
    warnings.map((text) => box("notice warm", text)),
  ];
}

/** `onAdded` gets the adapter that the server returns. */
export function uploadForm(onAdded) {
  const file = element("input", { type: "file", required: true });
  const name = element("input", { required: true, spellcheck: false });
  const note = element("input", { placeholder: "What changed" });
  const stage = element("input", { type: "checkbox", defaultChecked: true });
  const submit = element("button", { className: "primary" }, "Upload");
  const verdict = element("div", { className: "stack output", role: "status" });
  file.onchange = () => {
    name.value ||= file.files[0]?.name.replace(/\.(tar(\.\w+)?|tgz|zip|nemo)$/i, "") ?? "";
  };

  async function upload() {
    submit.disabled = true;
    fill(verdict, element("progress", { ariaLabel: "Uploading and checking" }));
    try {
      const query = { activate: !stage.checked, note: note.value };
      const adapter = await call(adapterPath(name.value.trim()), {
        method: "PUT",
        query,
        body: file.files[0],
      });
      const outcome = `Accepted: ${adapter.added.join(", ")} is ${query.activate ? "active" : "staged"}.`;
      fill(
        verdict,
        box("notice good", element("strong", {}, outcome), muted(describe(adapter))),
        cautions(adapter),
      );
      node.reset();
      await onAdded(adapter);
    } catch (error) {
      fill(verdict, failure(error.status ? `Refused: ${error.message}` : error.message));
    }
    submit.disabled = false;
  }

  const controls = [
    field("Drop a tar, zip or .nemo file here, or choose one", file, "grow"),
    field("Name", name, "grow"),
    field("Note", note, "grow"),
  ];
  const node = form(
    "card stack drop",
    upload,
    box("row bottom", controls, element("label", { className: "row" }, stage, "Only stage it"), submit),
    verdict,
  );
  node.ondragover = (event) => {
    event.preventDefault();
    node.classList.add("over");
  };
  node.ondragleave = () => node.classList.remove("over");
  node.ondrop = (event) => {
    event.preventDefault();
    node.classList.remove("over");
    if (
      event.dataTransfer.files.length !== 1 ||
      event.dataTransfer.items[0].webkitGetAsEntry()?.isDirectory
    ) {
      fill(verdict, failure("Drop one archive. Pack a folder as a tar or a zip first."));
      return;
    }
    file.files = event.dataTransfer.files;
    file.onchange();
    name.focus();
  };
  return node;
}
