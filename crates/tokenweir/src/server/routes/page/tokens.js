// The raw tokens, and the inspector that tells about one of them.

import { appendFollowing, byId, el, oneLine } from "./dom.js";
import { count, inWords } from "./words.js";

const list = byId("tokens");
const inspector = byId("inspector");

/** The tokens on show, each with its element. */
let shown = [];
let selected = null;

export function clearTokens() {
  [shown, selected] = [[], null];
  list.replaceChildren();
  inspector.replaceChildren();
  byId("tokens-count").textContent = "";
}

export function addTokens(tokens) {
  const nodes = tokens.flatMap((token) => {
    const element = tokenElement(token, shown.length);
    shown.push({ token, element });
    return textOf(token).includes("\n") ? [element, el("br")] : element;
  });
  appendFollowing(list, nodes);
  if (shown.length > 0) byId("tokens-count").textContent = count(shown.length, noun(shown.at(-1).token));
}

/** Shows the final tokens in place of those that were streamed, and keeps the reader's place. */
export function replaceTokens(tokens) {
  const [index, hadFocus] = [selected, list.contains(document.activeElement)];
  clearTokens();
  addTokens(tokens);
  if (hadFocus) shown[index]?.element.focus();
}

const noun = (token) => (token.id === undefined ? "piece" : "token");
export const textOf = (token) => token.parts.map((part) => part.text).join("");
const hex = (bytes) => bytes.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");

function tokenElement(token, index) {
  const parts = token.parts.map((part) => {
    const element = el(`span.part.${part.became}`, {}, oneLine(part.text));
    element.classList.toggle("held", part.held_until !== undefined);
    element.classList.toggle("mended", Boolean(part.mends));
    return element;
  });
  const element = el("span.token", { role: "option", tabIndex: index === 0 ? 0 : -1 }, parts);
  element.dataset.index = index;
  return element;
}

function select(index) {
  if (index === selected) return;
  for (const element of list.querySelectorAll(".releases, [aria-selected], [tabindex='0']")) {
    Object.assign(element, { className: "token", ariaSelected: null, tabIndex: -1 });
  }
  selected = index;
  const { token, element } = shown[index];
  Object.assign(element, { ariaSelected: "true", tabIndex: 0 });
  for (const part of token.parts) shown[part.held_until]?.element.classList.add("releases");

  const facts = [`${noun(token)} ${index}`, token.id !== undefined && `id ${token.id}`, token.bytes && `bytes ${hex(token.bytes)}`];
  inspector.replaceChildren(
    el("div.fates", {},
      el("h3", {}, facts.filter(Boolean).join(" · ")),
      token.parts.map((part) => describePart(part, noun(token)))),
    el("div.odds", {}, token.logprob !== undefined && describeOdds(token)),
  );
}

function describePart(part, unit) {
  const { became, call, why, held_until: release, sent_as: sent, mends = [] } = part;
  const quoted = (text) => el("code", {}, oneLine(text));
  const releaser = shown[release]?.token;
  return el("div.fate", {},
    el("p", {}, el(`code.part.${became}`, {}, oneLine(part.text)), " ",
      el("b", {}, became), call !== undefined && ` of call ${call + 1}`),
    why && el("p", {}, inWords(why)),
    release === "end" && el("p", {}, "held until the output ended"),
    typeof release === "number" && el("p", {}, `held until ${unit} ${release} `, releaser && quoted(textOf(releaser))),
    sent && el("p", {}, "sent as ", quoted(sent)),
    mends.map((mend) => el("p.mend", {}, `mended ${inWords(mend)}`)));
}

function describeOdds(token) {
  const candidates = [...(token.top_logprobs ?? [])];
  if (!candidates.some(({ id }) => id === token.id)) candidates.push({ ...token, text: textOf(token) });
  const rows = candidates.map(({ id, text, logprob }) => {
    // JSON has no number for the logprob of a token that cannot be drawn.
    const chance = logprob === null ? 0 : Math.exp(logprob);
    const bar = el("span.bar");
    bar.style.setProperty("--chance", chance);
    return el(id === token.id ? "tr.drawn" : "tr", {},
      el("td", {}, el("code", {}, oneLine(text))),
      el("td", { title: `${(100 * chance).toPrecision(3)}%` }, bar),
      el("td", {}, logprob?.toFixed(3) ?? "-∞"));
  });
  return [el("h3", {}, "logprobs"), el("table", {}, rows)];
}

/** The nearest token that starts on a line above or below the selected one. */
function onNextLine(step) {
  const start = (index) => shown[index].element.getBoundingClientRect();
  const from = start(selected);
  let [best, line] = [selected, null];
  for (let index = selected + step; shown[index]; index += step) {
    const { top, left } = start(index);
    if (Math.abs(top - from.top) < from.height / 2) continue;
    if (line !== null && Math.abs(top - line) > from.height / 2) break;
    if (line === null || Math.abs(left - from.left) < Math.abs(start(best).left - from.left)) best = index;
    line = top;
  }
  return best;
}

const MOVES = {
  ArrowLeft: () => selected - 1,
  ArrowRight: () => selected + 1,
  ArrowUp: () => onNextLine(-1),
  ArrowDown: () => onNextLine(1),
  Home: () => 0,
  End: () => shown.length - 1,
};

list.addEventListener("keydown", (event) => {
  if (!Object.hasOwn(MOVES, event.key) || selected === null) return;
  event.preventDefault();
  const index = MOVES[event.key]();
  if (!shown[index]) return;
  select(index);
  shown[index].element.focus();
});

for (const type of ["focusin", "pointermove"]) {
  list.addEventListener(type, ({ target }) => {
    const token = target.closest(".token");
    if (token) select(Number(token.dataset.index));
  });
}
