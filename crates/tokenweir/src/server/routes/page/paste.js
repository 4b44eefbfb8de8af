// An output from elsewhere, explained as it is typed.

import { byId, el, showError, showStatus } from "./dom.js";
import { newView, resultElements, show } from "./panes.js";
import { request, requestFields } from "./server.js";

const TYPING_PAUSE_MS = 150;

/** An output to try, for each choice of format. */
const examples = new Map();
let timer;
let asking = null;

export function offerFormats({ served, built_in }) {
  examples.set("", served.example);
  for (const { name, example } of built_in) examples.set(name, example);
  byId("format").replaceChildren(
    el("option", { value: "" }, `this model (${served.name})`),
    ...built_in.map(({ name }) => el("option", { value: name }, name)));
}

const isActive = () => document.body.dataset.mode === "paste";

function showExplanation(explanation) {
  show({ ...newView(), explanation });
  byId("result").replaceChildren(...(explanation ? resultElements(explanation) : []));
}

export async function explainPasted() {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  if (!isActive()) return;
  showStatus("");
  byId("save").disabled = true;
  const text = byId("output").value;
  if (!text) return showExplanation(null);
  try {
    const [format, prompt, finish] = ["format", "prompt-end", "finish"].map((id) => byId(id).value || undefined);
    const response = await request("explain/output", { ...requestFields(), format, prompt, finish, text }, signal);
    const explanation = await response.json();
    if (isActive()) showExplanation(explanation);
  } catch (error) {
    if (signal.aborted || !isActive()) return;
    showExplanation(null);
    showError(error.message);
  }
}

byId("input").addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(explainPasted, TYPING_PAUSE_MS);
});

byId("example").addEventListener("click", () => {
  byId("output").value = examples.get(byId("format").value) ?? "";
  byId("tools").value ||= byId("tools").defaultValue;
  explainPasted();
});
