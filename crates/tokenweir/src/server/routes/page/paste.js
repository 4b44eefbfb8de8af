// An output from elsewhere, explained as it is typed.

import { byId, el, showError, showStatus } from "./dom.js";
import { withModel } from "./models.js";
import { newView, resultElements, show } from "./panes.js";
import { request } from "./server.js";
import { requestFields, toolHints } from "./settings.js";
import { undoable } from "./undo.js";

const TYPING_PAUSE_MS = 150;

/** An output to try, for each choice of format. */
const examples = new Map();
let timer;
let asking = null;

const remember = undoable("paste", () => byId("output").value, (text) => {
  byId("output").value = text;
  explainPasted();
});

export function offerFormats({ served, built_in }, wanted) {
  examples.set("", served.example);
  for (const { name, example } of built_in) examples.set(name, example);
  byId("format").replaceChildren(
    el("option", { value: "" }, `this model (${served.name})`),
    ...built_in.map(({ name }) => el("option", { value: name, selected: name === wanted }, name)));
}

const isActive = () => document.body.dataset.mode === "paste";

function showExplanation(explanation) {
  show({ ...newView(), explanation });
  byId("result").replaceChildren(...(explanation ? [...toolHints(explanation), ...resultElements(explanation)] : []));
}

export async function explainPasted() {
  clearTimeout(timer);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  if (!isActive()) return;
  showStatus("");
  byId("save").disabled = true;
  const text = byId("output").value;
  if (!text) return showExplanation(null);
  try {
    const [format, prompt, finish] = ["format", "prompt-end", "finish"].map((id) => byId(id).value || undefined);
    const line = { ...requestFields(), format, prompt, finish, text };
    const response = await request(withModel("explain/output"), line, signal);
    const explanation = await response.json();
    if (isActive()) showExplanation(explanation);
  } catch (error) {
    if (signal.aborted || !isActive()) return;
    showExplanation(null);
    showError(error);
  }
}

byId("input").addEventListener("input", () => {
  clearTimeout(timer);
  if (isActive()) timer = setTimeout(explainPasted, TYPING_PAUSE_MS);
});

byId("example").addEventListener("click", () => {
  if (byId("output").value) remember("loading an example");
  byId("output").value = examples.get(byId("format").value) ?? "";
  byId("tools").value ||= byId("tools").defaultValue;
  explainPasted();
});
