// The decoder's stable names, in words.

const MEANINGS = new Map(Object.entries({
  marker: "a marker or header that did its job",
  scaffold: "it only holds the format together",
  control_token: "a control token, or a marker with no role here",
  stop_sequence: "the stop sequence that ended the output",
  after_stop: "it follows a stop sequence",
  after_end: "it follows the end of the turn",
  json_wrapper: "it surrounds the value of a JSON answer",
  unfinished_call: "the output ended before the call's name was whole",
  suppressed_call: "a call beyond those that the request allows",
  after_arguments: "text between a call's arguments and its end",
  after_bare_call: "prose after a call without markers",

  control_character: "a raw control character in a string was escaped",
  invalid_escape: "the backslash of an invalid escape was kept",
  trailing_comma: "a comma before a closing bracket was removed",
  python_literal: "True, False or None was spelled as in JSON",
  single_quotes: "single quotes became double ones",
  wrapped_in_string: "the arguments were taken out of a JSON string",
  open_brackets: "open brackets were closed",
}));

export const inWords = (name) => (MEANINGS.has(name) ? `${name}: ${MEANINGS.get(name)}` : name);

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
