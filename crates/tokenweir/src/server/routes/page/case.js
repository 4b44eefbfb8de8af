// "Save as case": the output on show as a line of a case file, and the command that runs it.

import { action, byId, el, showStatus } from "./dom.js";
import { shownView } from "./panes.js";
import { textOf } from "./tokens.js";

/** The fields of a request that bear on how its output is read. */
const READ_FIELDS = [
  "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop", "include_stop_str_in_output", "no_stop_trim",
];

/** The case of an output whose explanation never came. */
function unfinishedCase({ prompt, tokens, fields }) {
  return {
    id: `unfinished-${Date.now().toString(36)}`,
    ...Object.fromEntries(READ_FIELDS.map((name) => [name, fields[name]])),
    prompt: prompt.parts.map((part) => part.text).join(""),
    chunks: tokens.map(textOf).filter(Boolean),
    finish: "length",
    format_toml: prompt.format_toml,
  };
}

function download(name, line) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(line), "\n"], { type: "application/jsonl" }));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

function copyButton(source) {
  const button = action("Copy", async () => {
    getSelection().selectAllChildren(source);
    // A page on plain HTTP has the newer interface only on the local machine.
    if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
    else document.execCommand("copy");
    button.textContent = "Copied";
  });
  return button;
}

byId("save").addEventListener("click", () => {
  const view = shownView();
  const line = view.explanation?.case ?? unfinishedCase(view);
  // A format's name can have any characters, and the file's name goes into a shell.
  const name = `${line.id.replace(/^\W|[^\w.-]/g, "_")}.jsonl`;
  download(name, line);

  const command = el("code.command", {}, `tokenweir explain --case < ${name}`);
  let caveat = "";
  if (!view.explanation) caveat = " It has no expected result, and lacks what the decoder still held back.";
  else if (!view.explanation.case_passes) caveat = " A case is text, and this result depends on token ids, so the case gives another.";
  showStatus("Saved. Run it with ", command, " ", copyButton(command), caveat);
});
