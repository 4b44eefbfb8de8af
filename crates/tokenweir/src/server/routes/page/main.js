import { showChat } from "./chat.js";
import { byId, el, showError, showStatus } from "./dom.js";
import { explainPasted, offerFormats } from "./paste.js";
import { showRecorded } from "./recorded.js";
import { request } from "./server.js";

byId("modes").addEventListener("change", ({ target }) => {
  document.body.dataset.mode = target.value;
  showStatus("");
  if (target.value === "chat") showChat();
  else if (target.value === "paste") explainPasted();
  else showRecorded();
});

try {
  const formats = await (await request("explain/formats")).json();
  byId("served").append(el("code", {}, formats.model), el("span", {}, `format ${formats.served.name}`));
  if (!formats.served.has_calls) byId("tools").value = "";
  offerFormats(formats);
  byId("message").focus();
} catch (error) {
  showError(error.message);
}
