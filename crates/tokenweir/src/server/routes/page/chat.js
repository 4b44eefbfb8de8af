// The conversation: sending, answering again, and what can be undone.

import { newAnswer, readAnswer } from "./answer.js";
import { action, byId, showError, showStatus } from "./dom.js";
import { imagesIn, showImages, takePastedImages } from "./images.js";
import { chosenModel } from "./models.js";
import { close, newView, show } from "./panes.js";
import { request } from "./server.js";
import { requestFields } from "./settings.js";
import { createTurn } from "./turns.js";
import { undoable } from "./undo.js";

const [composer, composerTray] = [byId("message"), byId("images")];

/** Never changed in place, so that a refused request can put the former list back. */
let turns = [];
let inspected = null;
/** Aborts the answer that is being generated, if one is. */
let running = null;

const isAnswer = (turn) => turn.role === "assistant";
const isComposerEmpty = () => !composer.value.trim() && !composerTray.hasChildNodes();
const newTurn = (data) => createTurn(data, { enter: onEnter, inspect, retry: (turn) => answerAgain(turns.indexOf(turn)) });

const remember = undoable("chat", captureTurns, restoreTurns);

export const showChat = () => show(inspected?.answer.view ?? newView());

export const captureChat = () => ({ ...captureTurns(), composerImages: imagesIn(composerTray) });

export function restoreChat(state) {
  restoreTurns(state);
  showImages(state.composerImages, composerTray, composer);
}

function captureTurns() {
  return { turns: turns.map((turn) => turn.data()), inspected: turns.indexOf(inspected) };
}

function restoreTurns(state) {
  stop();
  setTurns(state.turns.map(newTurn));
  inspect(turns[state.inspected] ?? null);
}

/** Leaves the turns that stay where they are, with their focus and their editors' own undo. */
function setTurns(next) {
  for (const turn of turns) if (!next.includes(turn)) turn.element.remove();
  for (const turn of next) if (!turns.includes(turn)) byId("turns").append(turn.element);
  turns = next;
  scrollToEnd();
  showButtons();
}

function scrollToEnd() {
  byId("turns").scrollTop = byId("turns").scrollHeight;
}

function inspect(chosen) {
  inspected = chosen;
  for (const turn of turns) turn.element.classList.toggle("inspected", turn === chosen);
  if (document.body.dataset.mode === "chat") showChat();
}

function showButtons() {
  byId("send").textContent = turns.at(-1)?.role === "tool" ? "Send results" : "Send";
  byId("send").disabled = Boolean(running);
  byId("stop").hidden = !running;
}

function stop() {
  running?.abort();
  running = null;
  showButtons();
}

/**
 * Has `asked` answered, in place of the present turns. Nothing changes unless the settings are valid, and all is put
 * back if the server refuses. `begin` makes the caller's own changes, and gives a function that takes them back, or
 * returns false if it is too late for that.
 */
async function generate(asked, begin) {
  let fields;
  try {
    fields = requestFields();
  } catch (error) {
    return showError(error);
  }
  const before = { turns, inspected };
  const takeBack = begin();
  stop();
  const controller = (running = new AbortController());
  const turn = newTurn(newAnswer(fields));
  const { answer } = turn;
  setTurns([...asked, turn]);
  inspect(turn);
  showStatus("");

  let response = null;
  try {
    const texts = asked.map(({ editor }) => editor?.value);
    response = await request("explain/chat", requestBody(asked, fields), controller.signal);
    asked.forEach((sent, index) => (sent.sentText = texts[index]));
    showNotices(response.headers);
    await readAnswer(response, answer);
  } catch (error) {
    if (controller.signal.aborted) {
      // The user stopped it, or has gone on to something else.
    } else if (response) {
      answer.breakOff = "broke off";
      if (answer.view.prompt) error.message += " What came so far can be saved as a case.";
      showError(error, action("Retry", () => answerAgain(turns.indexOf(turn))));
    } else {
      setTurns(takeBack() === false ? asked : before.turns);
      inspect(before.inspected);
      showError(error);
    }
  }
  if (running === controller) running = null;
  close(answer.view);
  turn.showResult();
  if (turns.at(-1) === turn && !answer.breakOff) awaitResults(answer.result.calls);
  scrollToEnd();
  showButtons();
}

function requestBody(asked, fields) {
  const system = byId("system").value ? [{ role: "system", content: byId("system").value }] : [];
  const messages = [...system, ...asked.map((turn) => turn.message()).filter(Boolean)];
  return { stream_options: { include_usage: true }, ...fields, model: chosenModel(), messages, stream: true };
}

function showNotices(headers) {
  const notice = (label, name) => headers.has(name) && `${label}: ${headers.get(name)}.`;
  const notices = [
    notice("Left out of the prompt", "x-tokenweir-omitted-media"),
    notice("Fields that had no effect", "x-tokenweir-ignored-fields"),
  ];
  showStatus(notices.filter(Boolean).join(" "));
}

function awaitResults(calls) {
  const results = calls.map((call) => newTurn({ role: "tool", call }));
  setTurns([...turns, ...results]);
  if (byId("composer").contains(document.activeElement) && isComposerEmpty()) results[0]?.editor.focus();
}

/** Replaces the answer at `index`, and all that follows it. */
function answerAgain(index) {
  if (index < 0) return;
  generate(turns.slice(0, index), () => {
    // The answers that come back belong to the messages as they were sent.
    const state = captureTurns();
    for (const data of state.turns.slice(0, index)) data.text = data.sentText ?? data.text;
    composer.focus();
    return remember("answering again", state);
  });
}

/** The index of the first answer after `turn`, or -1. */
const answerAfter = (turn) => turns.findIndex((it, index) => isAnswer(it) && index > turns.indexOf(turn));

function sendComposed() {
  const [text, images] = [composer.value, imagesIn(composerTray)];
  generate([...turns, newTurn({ role: "user", text, images })], () => {
    composer.value = "";
    composerTray.replaceChildren();
    composer.focus();
    return () => {
      if (!isComposerEmpty()) return false;
      composer.value = text;
      showImages(images, composerTray, composer);
    };
  });
}

function sendTurns() {
  generate(turns, () => {
    composer.focus();
    return () => {};
  });
}

/** A result goes out empty only after Enter in its own box. */
const lacksResult = (turn) => turn.role === "tool" && turn.isEmpty() && turn.sentText === undefined && !turn.isEntered;

function send() {
  if (running) return;
  const edited = turns.find((turn) => turn.isEdited?.() && answerAfter(turn) >= 0);
  if (edited && isComposerEmpty()) return answerAgain(answerAfter(edited));

  const [missing, last] = [turns.find(lacksResult), turns.at(-1)];
  if (missing) {
    showStatus("This call has no result yet. Type one, or press Enter to leave it empty.");
    missing.editor.focus();
  } else if (!isComposerEmpty()) {
    sendComposed();
  } else if (last && !isAnswer(last)) {
    sendTurns();
  } else if (last?.answer.breakOff) {
    answerAgain(turns.length - 1);
  } else {
    showStatus(last ? "Type a message, or press Retry for another answer." : "Type a message first.");
    composer.focus();
  }
}

/** Enter sends. In a message that has been answered it has that answered again, and in a result it goes on to the next. */
function onEnter(event, turn) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (event.repeat) return;
  if (!turn) return send();
  turn.isEntered = true;
  if (answerAfter(turn) >= 0) return answerAgain(answerAfter(turn));
  const next = turns.find(lacksResult);
  if (next) next.editor.focus();
  else send();
}

composer.addEventListener("keydown", onEnter);
takePastedImages(composer, composerTray);

byId("send").addEventListener("click", send);

byId("stop").addEventListener("click", () => {
  stop();
  composer.focus();
});

byId("clear").addEventListener("click", () => {
  if (turns.length > 0) remember("clearing");
  restoreTurns({ turns: [] });
  showStatus("");
  composer.focus();
});

// The second click of a double one would act on what the first has brought, such as a call that has no result yet.
byId("input").addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("#composer button, .turn button")) event.stopPropagation();
}, { capture: true });
