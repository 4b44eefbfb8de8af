// The panes, which show one view: an explanation and, from a chat, its prompt and its API events.

import { appendFollowing, byId, el, oneLine, visible } from "./dom.js";
import { addTokens, clearTokens, replaceTokens } from "./tokens.js";
import { count, inWords } from "./words.js";

let current = null;

/** While a view `isOpen`, more is to come. */
export const newView = () => ({ prompt: null, tokens: [], events: [], explanation: null, isOpen: false });

export const shownView = () => current;

export function show(view) {
  current = view;
  clearTokens();
  for (const id of ["prompt", "prompt-count", "events", "events-count"]) byId(id).replaceChildren();
  draw(view);
}

/** Adds what has come from the server to a view. */
export function extend(view, news) {
  view.prompt ??= news.prompt;
  view.explanation ??= news.explanation;
  for (const token of news.tokens) view.tokens.push(token);
  for (const event of news.events) view.events.push(event);
  if (view.explanation) view.tokens = [];
  if (view === current) draw(news);
}

export function close(view) {
  view.isOpen = false;
  if (view === current) allowSaving();
}

function allowSaving() {
  byId("save").disabled = current.isOpen || !(current.explanation || current.prompt);
}

function draw({ prompt, tokens, events, explanation }) {
  if (prompt) {
    const part = ({ text, is_control }) => (is_control ? el("span.control", {}, visible(text)) : visible(text));
    appendFollowing(byId("prompt"), prompt.parts.map(part));
    const mends = prompt.mends.map((mend) => mend.replaceAll("_", " "));
    const mended = mends.length ? `, mended: ${mends.join(", ")}` : "";
    byId("prompt-count").textContent = count(prompt.tokens, "token") + mended;
  }
  if (events.length > 0) {
    appendFollowing(byId("events"), events.map(eventElement));
    byId("events-count").textContent = count(current.events.length, "event");
  }
  if (explanation) replaceTokens(explanation.tokens);
  else addTokens(tokens);
  allowSaving();
}

function eventElement(data) {
  const chunk = data === "[DONE]" ? null : JSON.parse(data);
  const [kind, label, text] = chunk ? gist(chunk) : ["other", "done", data];
  const details = el("details", {}, el("summary", {}, el(`b.${kind}`, {}, label), el("span", {}, oneLine(text))));
  const unfold = () => details.append(el("pre", {}, visible(chunk ? JSON.stringify(chunk, null, 2) : data)));
  details.addEventListener("toggle", unfold, { once: true });
  return el("li", {}, details);
}

/** A chunk's colour, label and text. */
function gist({ choices, usage, error }) {
  const { delta = {}, finish_reason } = choices?.[0] ?? {};
  const reasoning = delta.reasoning_content ?? delta.reasoning;
  const call = delta.tool_calls?.[0].function;
  if (error) return ["error", "error", error.message];
  if (call?.name) return ["name", "name", call.name];
  if (call) return ["arguments", "arguments", call.arguments];
  if (reasoning) return ["reasoning", "reasoning", reasoning];
  if (delta.content) return ["content", "content", delta.content];
  if (finish_reason) return ["other", "finish", finish_reason];
  if (usage) return ["other", "usage", `${usage.prompt_tokens} in, ${usage.completion_tokens} out`];
  return delta.role ? ["other", "role", delta.role] : ["other", "delta", JSON.stringify(delta)];
}

/** What a client gets of an output. One that broke off has no finish reason, and its calls have no status. */
export function resultElements({ reasoning, content, calls, finish_reason, matched_stop }) {
  const field = (name, text) => text && el(`div.field.${name}`, {}, el("h3", {}, name), el("p", {}, visible(text)));
  const call = ({ name, arguments: text, status, mends = [] }) =>
    el("div.field.arguments", {},
      el("h3", {}, el("code", {}, oneLine(name)), status && el(`span.status.${status}`, {}, status)),
      el("p.code", {}, visible(text)),
      mends.map((mend) => el("p.mend", { title: inWords(mend) }, `mended ${mend}`)));
  const stop = matched_stop ? `, at “${oneLine(matched_stop)}”` : "";
  const ending = finish_reason && el("p.ending", {}, "finish_reason ", el("code", {}, finish_reason), stop);
  return [field("reasoning", reasoning), field("content", content), ...calls.map(call), ending].filter(Boolean);
}
