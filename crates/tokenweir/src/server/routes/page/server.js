// Requests to the server that served the page, and the fields that they share.

import { byId } from "./dom.js";

let key = null;

/** Posts `body`, or gets if there is none. A 401 asks for the key and tries again; other refusals are thrown. */
export async function request(path, body, signal) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    if (response.ok) return response;
    if (response.status === 401 && (await askForKey())) continue;
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
  }
}

async function askForKey() {
  const dialog = byId("key-dialog");
  if (key) byId("key-title").textContent = "The server refused that key";
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "use") return false;
  // A header holds bytes, and the server compares those of UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(byId("key").value.trim()));
  byId("key").value = "";
  return true;
}

/** The server-sent events of a response, in the batches that they arrive in. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    const field = (frame, name) => frame.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
    yield frames.map((frame) => ({ name: field(frame, "event: "), data: field(frame, "data: ") })).filter((e) => e.data);
  }
}

/** The tools and the other fields that the user has given. */
export function requestFields() {
  return { tools: readJson(byId("tools")), ...readJson(byId("fields")) };
}

function readJson(editor) {
  try {
    return editor.value.trim() ? JSON.parse(editor.value) : undefined;
  } catch (error) {
    editor.closest("details").open = true;
    throw new Error(`${editor.ariaLabel}: ${error.message}`);
  }
}
