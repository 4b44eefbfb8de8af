// The turns of the conversation. Each has its element, the message that it now reads as, and `data()`, from which
// `createTurn` makes it again.

import { assistantMessage } from "./answer.js";
import { el, oneLine, visible } from "./dom.js";
import { contentOf, imagesIn, showImages, takePastedImages } from "./images.js";
import { resultElements } from "./panes.js";
import { toolHints } from "./settings.js";

/** `on` has what to do with the turn at `enter`, `inspect` and `retry`. */
export const createTurn = (data, on) => (data.role === "assistant" ? answerTurn(data, on) : editableTurn(data, on));

/** A message of the user's, or the result of a `call`. `sentText` is what the model last got of it. */
function editableTurn({ role, call, text = "", images = [], sentText }, on) {
  const label = call ? `result of ${oneLine(call.name)}` : role;
  const editor = el("textarea", { value: text, rows: 1, ariaLabel: label, onkeydown: (event) => on.enter(event, turn) });
  if (call) editor.placeholder = "What the tool returns";
  const tray = el("div.images");
  showImages(images, tray, editor);
  takePastedImages(editor, tray);
  const heading = el("h3", {}, label, call && el("code.call", { title: call.arguments }, visible(call.arguments)));
  const turn = {
    role,
    editor,
    sentText,
    element: el(`li.turn.${role}`, {}, heading, tray, editor),
    isEmpty: () => !editor.value && !tray.hasChildNodes(),
    isEdited: () => turn.sentText !== undefined && turn.sentText !== editor.value,
    message: () => ({ role, tool_call_id: call?.id, content: contentOf(editor.value, imagesIn(tray)) }),
    data: () => ({ role, call, text: editor.value, images: imagesIn(tray), sentText: turn.sentText }),
  };
  return turn;
}

/** An answer that broke off stays on show, and has no message. */
function answerTurn(answer, on) {
  const inspect = el("button.quiet", { onclick: () => on.inspect(turn) }, "Inspect");
  if (!answer.view) Object.assign(inspect, { disabled: true, title: "Its tokens did not fit the browser's storage" });
  const retry = el("button.quiet", { onclick: () => on.retry(turn), title: "Answer again from the messages above" }, "Retry");
  const header = el("header", {}, el("h3", {}, "assistant"), inspect, retry);
  const element = el("li.turn.assistant", { ariaBusy: "true" }, header);
  const turn = {
    role: "assistant",
    answer,
    element,
    message: () => (answer.breakOff ? null : assistantMessage(answer.result)),
    data: () => ({ ...answer, view: answer.view && { ...answer.view, isOpen: false } }),
    showResult() {
      const breakOff = answer.breakOff && el("p.ending.broken", {}, `${answer.breakOff}, and left out of later prompts`);
      element.append(el("div", {}, resultElements(answer.result), breakOff, toolHints(answer.result)));
      element.ariaBusy = null;
    },
  };
  if (!answer.view?.isOpen) turn.showResult();
  return turn;
}
