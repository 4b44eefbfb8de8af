// The tools and the other fields of a request, as the user has given them.

import { action, byId, el, oneLine, showError, showStatus } from "./dom.js";

/** The fields that the page sets itself. */
const OWN_FIELDS = ["model", "messages", "stream"];

const tools = byId("tools");

/** Throws if an editor has a mistake, and opens it. */
export function requestFields() {
  const offered = readTools();
  const fields = readJson(byId("fields")) ?? {};
  if (fields.constructor !== Object) throw mistake(byId("fields"), "give a JSON object");
  const own = OWN_FIELDS.find((name) => name in fields);
  if (own) throw mistake(byId("fields"), `leave out \`${own}\`, which the page sets`);
  return { tools: offered, ...fields };
}

function readTools() {
  const list = readJson(tools);
  if (list && !Array.isArray(list)) throw mistake(tools, "give a JSON list");
  return list;
}

function readJson(editor) {
  try {
    return editor.value.trim() ? JSON.parse(editor.value) : undefined;
  } catch (error) {
    throw mistake(editor, error.message);
  }
}

function mistake(editor, problem) {
  editor.closest("details").open = true;
  return new Error(`${editor.ariaLabel}: ${problem}`);
}

/** A model that cannot call refuses tools, so the example goes and comes back with the model. The user's own stay. */
export function suitExampleTools(format, formerFormat) {
  if (!format.has_calls && tools.value === tools.defaultValue) tools.value = "";
  if (format.has_calls && formerFormat?.has_calls === false) tools.value ||= tools.defaultValue;
}

/** For each tool that an output calls though it was not offered: what came of that, and a button that offers it. */
export function toolHints({ calls, unoffered_tools = [] }) {
  return unoffered_tools.map((name) => {
    const outcome = calls.some((call) => call.name === name) ? ". " : ", so the call to it is read as content. ";
    const button = action(`Offer ${oneLine(name)}`, () => offerTool(name));
    return el("p.hint", {}, el("code", {}, oneLine(name)), " is not among the tools", outcome, button);
  });
}

function offerTool(name) {
  try {
    const list = readTools() ?? [];
    if (!list.some((tool) => tool?.function?.name === name)) list.push({ type: "function", function: { name } });
    tools.value = JSON.stringify(list, null, 2);
  } catch (error) {
    return showError(error);
  }
  if (document.body.dataset.mode === "chat") showStatus(`The next request offers ${oneLine(name)}.`);
  tools.dispatchEvent(new Event("input", { bubbles: true }));
}
