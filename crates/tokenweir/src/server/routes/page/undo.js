// Undo and Redo, for the actions that remove what the user or the model wrote.

import { byId, showStatus } from "./dom.js";

const MOST_STEPS = 50;

/** Gives a mode its two buttons. Call what this returns before an action; call what that returns if it came to nothing. */
export function undoable(mode, capture, restore) {
  const steps = { undo: [], redo: [] };
  const buttons = { undo: byId(`undo-${mode}`), redo: byId(`redo-${mode}`) };

  function showButtons() {
    for (const [way, button] of Object.entries(buttons)) {
      button.hidden = steps[way].length === 0;
      if (!button.hidden) button.title = `${button.textContent} ${steps[way].at(-1).action}`;
    }
  }

  function move(way, back) {
    const { action, state } = steps[way].pop();
    steps[back].push({ action, state: capture() });
    showStatus("");
    restore(state);
    showButtons();
    if (buttons[way].hidden) buttons[back].focus();
  }

  buttons.undo.addEventListener("click", () => move("undo", "redo"));
  buttons.redo.addEventListener("click", () => move("redo", "undo"));

  return (action, state = capture()) => {
    const former = { ...steps };
    steps.undo = [...steps.undo, { action, state }].slice(-MOST_STEPS);
    steps.redo = [];
    showButtons();
    return () => {
      Object.assign(steps, former);
      showButtons();
    };
  };
}
