// Starts the page: what was kept, the server's models, and the mode on show.

import "./case.js";
import { showChat } from "./chat.js";
import { action, byId, followEndOnResize, showError, showStatus } from "./dom.js";
import { chosenModel, listModels, withModel } from "./models.js";
import { explainPasted, offerFormats } from "./paste.js";
import { showRecorded } from "./recorded.js";
import { request } from "./server.js";
import { suitExampleTools } from "./settings.js";
import { restore } from "./storage.js";

const SHOW = { chat: showChat, paste: explainPasted, recorded: showRecorded };

const kept = restore();
let servedFormat;
let isConnecting = false;

const showMode = () => SHOW[document.body.dataset.mode]();

async function describeModel() {
  const model = chosenModel();
  const formats = await (await request(withModel("explain/formats"))).json();
  if (model !== chosenModel()) return;
  byId("served-format").textContent = `format ${formats.served.name}`;
  suitExampleTools(formats.served, servedFormat);
  offerFormats(formats, servedFormat ? byId("format").value : kept.format);
  servedFormat = formats.served;
}

async function connect() {
  if (isConnecting) return;
  isConnecting = true;
  try {
    const wanted = chosenModel() ?? kept.model;
    const isListed = await listModels(wanted);
    await describeModel();
    if (document.body.dataset.mode !== "chat") await showMode();
    if (wanted && !isListed) showStatus(`${wanted} is not served now, so the model is ${chosenModel()}.`);
  } catch (error) {
    showError(error, error.remedy ?? action("Try again", reconnect));
  }
  isConnecting = false;
}

function reconnect() {
  showStatus("");
  connect();
}

byId("modes").addEventListener("change", ({ target }) => {
  document.body.dataset.mode = target.value;
  showStatus("");
  showMode();
});

byId("model").addEventListener("change", () => {
  showStatus("");
  describeModel().then(explainPasted, showError);
});

// Another key may have other models.
byId("key-dialog").addEventListener("keychange", reconnect);

for (const id of ["turns", "prompt", "tokens", "events"]) followEndOnResize(byId(id));
byId("modes").querySelector(`[value=${document.body.dataset.mode}]`).checked = true;
await connect();
if (document.activeElement === document.body) byId("message").focus();
