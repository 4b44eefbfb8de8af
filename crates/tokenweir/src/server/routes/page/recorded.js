// A turn that the server has recorded, found by its request's id.

import { byId, el, showError, showStatus } from "./dom.js";
import { newView, resultElements, show } from "./panes.js";
import { request } from "./server.js";

let inspected = newView();

/** After a reload there is only the id. */
export const showRecorded = () => (byId("request-id").value.trim() && !inspected.explanation ? lookUp() : show(inspected));

function inspect(view) {
  inspected = view;
  if (document.body.dataset.mode === "recorded") show(view);
}

const viewOf = ({ prompt, explanation }) => ({ ...newView(), prompt: { ...prompt, mends: [] }, explanation });

function choiceElement(turn) {
  const fallback = turn.fallback ? `, which fell back (${turn.fallback})` : "";
  return el("li.turn.assistant", {},
    el("header", {},
      el("h3", {}, `choice ${turn.choice}`),
      el("button.quiet", { onclick: () => inspect(viewOf(turn)) }, "Inspect")),
    ...resultElements(turn.explanation),
    el("p.ending", {}, `${turn.outcome} at ${turn.time}, history ${turn.history}${fallback}`));
}

async function lookUp() {
  showStatus("");
  byId("choices").replaceChildren();
  inspect(newView());
  try {
    const id = encodeURIComponent(byId("request-id").value.trim());
    const turns = await (await request(`explain/requests/${id}`)).json();
    byId("choices").replaceChildren(...turns.map(choiceElement));
    inspect(viewOf(turns[0]));
  } catch (error) {
    showError(error);
  }
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUp();
});
