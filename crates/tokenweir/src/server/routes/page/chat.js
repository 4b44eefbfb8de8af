// The conversation. Each turn is an element and a function that gives its message as it now reads.

import { byId, el, oneLine, showError, showStatus } from "./dom.js";
import { contentOf, takePastedImages } from "./images.js";
import { extend, newView, resultElements, show } from "./panes.js";
import { readEvents, request, requestFields } from "./server.js";

const turns = [];
let inspected = newView();
/** Aborts the answer that is being generated, if one is. */
let running = null;

export const showChat = () => show(inspected);

function addTurn(element, message) {
  turns.push({ element, message });
  byId("turns").append(element);
  element.scrollIntoView({ block: "nearest" });
}

function dropTurnsFrom(index) {
  running?.abort();
  for (const { element } of turns.splice(index)) element.remove();
}

/** A message of the user's or a tool's, which stays editable. */
function addEditable(label, value, fields, images = []) {
  const editor = el("textarea", { value, rows: 1, ariaLabel: label, onkeydown: sendOnEnter });
  const tray = el("div.images", {}, images);
  takePastedImages(editor, tray);
  const message = () => ({ ...fields, content: contentOf(editor.value, tray) });
  addTurn(el(`li.turn.${fields.role}`, {}, el("h3", {}, label), tray, editor), message);
  return editor;
}

function inspect(view, element) {
  for (const turn of turns) turn.element.classList.toggle("inspected", turn.element === element);
  inspected = view;
  if (document.body.dataset.mode === "chat") show(view);
}

/** The assistant's turn, which has no message until its output is explained. */
function addAnswer(view) {
  const index = turns.length;
  const element = el("li.turn.assistant", { ariaBusy: "true" },
    el("header", {},
      el("h3", {}, "assistant"),
      el("button.quiet", { onclick: () => inspect(view, element) }, "Inspect"),
      el("button.quiet", { onclick: () => retry(index), title: "Answer again from the messages above" }, "Retry")));
  addTurn(element, () => view.explanation && assistantMessage(view));
  inspect(view, element);
  return element;
}

function retry(index) {
  dropTurnsFrom(index);
  byId("message").focus();
  generate();
}

function assistantMessage({ explanation: { reasoning, content, calls }, events }) {
  const chunks = events.filter((data) => data !== "[DONE]").map((data) => JSON.parse(data));
  const ids = chunks.flatMap((chunk) => chunk.choices?.[0]?.delta?.tool_calls ?? []).flatMap((call) => call.id ?? []);
  const tool_calls = ids.map((id, index) => {
    return { id, type: "function", function: { name: calls[index].name, arguments: calls[index].arguments } };
  });
  return { role: "assistant", reasoning_content: reasoning, content, tool_calls };
}

async function generate() {
  const controller = (running = new AbortController());
  const view = newView();
  let answer = null;
  showStatus("");
  labelButton();
  try {
    const system = byId("system").value ? [{ role: "system", content: byId("system").value }] : [];
    const messages = [...system, ...turns.map((turn) => turn.message()).filter(Boolean)];
    const body = { stream_options: { include_usage: true }, ...requestFields(), messages, stream: true };
    answer = addAnswer(view);
    const response = await request("explain/chat", body, controller.signal);
    const omitted = response.headers.get("x-tokenweir-omitted-media");
    if (omitted) showStatus(`Left out of the prompt: ${omitted}`);
    for await (const events of readEvents(response)) {
      extend(view, sortEvents(events));
    }
    if (!view.explanation) throw new Error("The answer broke off.");
    conclude(answer, view);
  } catch (error) {
    if (!controller.signal.aborted) showError(error.message);
    answer?.append(el("p.ending", {}, controller.signal.aborted ? "stopped" : "failed"));
  }
  if (answer) answer.ariaBusy = null;
  if (running === controller) running = null;
  labelButton();
}

/** The API's events have no name, and the others do. */
function sortEvents(events) {
  const named = (name) => events.filter((event) => event.name === name).map((event) => JSON.parse(event.data));
  return {
    prompt: named("prompt")[0],
    tokens: named("token"),
    explanation: named("explanation")[0],
    events: events.filter((event) => !event.name).map((event) => event.data),
  };
}

function conclude(answer, view) {
  answer.append(...resultElements(view.explanation));
  answer.scrollIntoView({ block: "nearest" });
  const failure = view.events.find((data) => data.startsWith('{"error"'));
  if (failure) showError(JSON.parse(failure).error.message);
  const editors = assistantMessage(view).tool_calls.map((call) =>
    addEditable(`result of ${oneLine(call.function.name)}`, "", { role: "tool", tool_call_id: call.id }));
  for (const editor of editors) editor.placeholder = "What the tool returns";
  if (byId("composer").contains(document.activeElement) && !byId("message").value) editors[0]?.focus();
}

const awaitsAnswer = () => turns.at(-1)?.element.matches(".user, .tool");

function labelButton() {
  byId("send").textContent = running ? "Stop" : turns.at(-1)?.element.matches(".tool") ? "Send results" : "Send";
}

function send() {
  const message = byId("message");
  if (running) return;
  const images = [...byId("images").children];
  if (message.value.trim() || images.length) addEditable("user", message.value, { role: "user" }, images);
  message.value = "";
  message.focus();
  if (awaitsAnswer()) generate();
}

/** In a message that has been answered, Enter has it answered again. */
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  const edited = turns.findIndex((turn) => turn.element.contains(event.target));
  const answer = turns.findIndex((turn, index) => index > edited && turn.element.matches(".assistant"));
  if (edited >= 0 && answer >= 0) retry(answer);
  else send();
}

byId("message").addEventListener("keydown", sendOnEnter);
takePastedImages(byId("message"), byId("images"));

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});

byId("clear").addEventListener("click", () => {
  dropTurnsFrom(0);
  inspect(newView());
  showStatus("");
  labelButton();
  byId("message").focus();
});
