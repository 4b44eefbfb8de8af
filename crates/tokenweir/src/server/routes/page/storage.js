// Keeps all but the API key across a reload. Each tab has its own, in the browser's session storage.

import { captureChat, restoreChat } from "./chat.js";
import { byId, showStatus } from "./dom.js";
import { chosenModel } from "./models.js";

/** A new shape of the state needs a new number. */
const NAME = "tokenweir-page-1";
const EDITORS = ["message", "system", "tools", "fields", "output", "prompt-end", "finish", "request-id"];

/** The model and the format, which cannot be chosen until the server has listed them. */
let keptChoices = {};

/** Puts back what was kept, and gives the choices. */
export function restore() {
  try {
    const state = JSON.parse(sessionStorage.getItem(NAME));
    if (!state) return {};
    for (const id of EDITORS) byId(id).value = state.editors[id];
    document.body.dataset.mode = state.mode;
    restoreChat(state.chat);
    if (state.lostImages) showStatus("The images were too large for the browser to keep. Paste them again.");
    return (keptChoices = state.choices);
  } catch (error) {
    showStatus(`Nothing could be kept across the reload: ${error.message}`);
    return {};
  }
}

/** Browsers keep about 5 MB, so the tokens of answers go first, and then images. Tells whether all that was typed fits. */
function keep() {
  const editors = Object.fromEntries(EDITORS.map((id) => [id, byId(id).value]));
  const choices = chosenModel() ? { model: chosenModel(), format: byId("format").value } : keptChoices;
  const { mode } = document.body.dataset;
  const chat = captureChat();
  const write = (more) => {
    try {
      sessionStorage.setItem(NAME, JSON.stringify({ mode, editors, choices, chat, ...more }));
      return true;
    } catch {
      return false;
    }
  };
  if (write()) return true;
  const shown = chat.turns[chat.inspected];
  for (const turn of chat.turns) if (turn !== shown) delete turn.view;
  if (write()) return true;
  delete shown?.view;
  if (write()) return true;
  for (const turn of chat.turns) delete turn.images;
  chat.composerImages = [];
  write({ lostImages: true });
  return false;
}

addEventListener("beforeunload", (event) => {
  if (!keep()) event.preventDefault();
});

// A tab that is out of sight can be discarded with no other event.
document.addEventListener("visibilitychange", () => document.hidden && keep());
