// Requests to the server that served the page, and the API key that they carry.

import { action, byId } from "./dom.js";

const dialog = byId("key-dialog");

let key = null;
/** While the dialog is open: whether it will have given a key. */
let keyQuestion = null;

/**
 * Posts `body`, or gets if there is none. A 401 asks for the key and tries again. Other refusals are thrown, some with
 * a button as their `remedy`.
 */
export async function request(path, body, signal) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
    const response = await fetch(path, options).catch((error) => {
      throw signal?.aborted ? error : new Error("The server cannot be reached. Check that it runs, and try again.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      if (await askForKey(key ? "The server refused that key" : "This server needs an API key")) continue;
      const remedy = action("Give the key", () => askForKey("This server needs an API key"));
      throw Object.assign(new Error("This server needs an API key."), { remedy });
    }
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
  }
}

function askForKey(title) {
  byId("change-key").hidden = false;
  keyQuestion ??= new Promise((resolve) => {
    byId("key-title").textContent = title;
    dialog.returnValue = "";
    dialog.showModal();
    dialog.addEventListener("close", () => resolve(takeKey()), { once: true });
  });
  return keyQuestion;
}

function takeKey() {
  const typed = byId("key").value.trim();
  byId("key").value = "";
  keyQuestion = null;
  if (dialog.returnValue !== "use") return false;
  // A header holds bytes, and the server compares those of UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(typed));
  dialog.dispatchEvent(new Event("keychange"));
  return true;
}

byId("change-key").addEventListener("click", () => askForKey("Give an API key"));

/** The server-sent events of a response, in the batches that they arrive in. They end if the connection breaks. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => ({ done: true }));
  let rest = "";
  for (let read = await next(); !read.done; read = await next()) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    const field = (frame, name) => frame.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
    yield frames.map((frame) => ({ name: field(frame, "event: "), data: field(frame, "data: ") })).filter((e) => e.data);
  }
}
