// An assistant's answer, from the server's stream to the message that later requests carry.

import { extend, newView } from "./panes.js";
import { readEvents } from "./server.js";

/**
 * Until its stream has ended well, an answer has a `breakOff`, which says how it ended instead, and its `result` is
 * what the API's events have delivered.
 */
export function newAnswer(fields) {
  const view = { ...newView(), fields, isOpen: true };
  return { role: "assistant", view, result: { reasoning: "", content: "", calls: [] }, breakOff: "stopped" };
}

/** Reads the stream into `answer`. If the stream ends badly, this throws what happened. */
export async function readAnswer(response, answer) {
  const { view, result } = answer;
  let failure = null;
  for await (const events of readEvents(response)) {
    const news = sortEvents(events);
    for (const chunk of news.events.filter((data) => data !== "[DONE]").map((data) => JSON.parse(data))) {
      failure ??= chunk.error;
      addDelta(result, chunk.choices?.[0]?.delta ?? {});
    }
    extend(view, news);
  }
  if (failure) throw new Error(`The answer broke off: ${failure.message}.`);
  if (!view.explanation) throw new Error("The connection broke mid-answer. Check that the server still runs.");

  const { reasoning, content, calls, finish_reason, matched_stop, unoffered_tools } = view.explanation;
  const sentCalls = result.calls.map(({ id }, index) => ({ id, ...calls[index] }));
  answer.result = { reasoning, content, calls: sentCalls, finish_reason, matched_stop, unoffered_tools };
  answer.breakOff = null;
}

/** The API's events have no name, and the others do. */
function sortEvents(events) {
  const named = (name) => events.filter((event) => event.name === name).map((event) => JSON.parse(event.data));
  return {
    prompt: named("prompt")[0],
    tokens: named("token"),
    explanation: named("explanation")[0],
    events: events.filter((event) => !event.name).map((event) => event.data),
  };
}

function addDelta(result, delta) {
  result.reasoning += delta.reasoning_content ?? delta.reasoning ?? "";
  result.content += delta.content ?? "";
  for (const { index, id, function: part } of delta.tool_calls ?? []) {
    result.calls[index] ??= { id, name: part.name, arguments: "" };
    result.calls[index].arguments += part.arguments ?? "";
  }
}

export function assistantMessage({ reasoning, content, calls }) {
  const toolCall = ({ id, name, arguments: text }) => ({ id, type: "function", function: { name, arguments: text } });
  return { role: "assistant", reasoning_content: reasoning, content, tool_calls: calls.map(toolCall) };
}
