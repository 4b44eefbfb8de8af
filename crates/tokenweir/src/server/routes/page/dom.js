// Every string becomes a text node. The page's policy forbids making markup from one.

export const byId = (id) => document.getElementById(id);

/** Makes an element from "tag.class.class", its properties and its children, of which false ones are left out. */
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/** Text with a sign for each character that would hide or turn its neighbours around. */
export function visible(text) {
  return text.replace(UNSEEN, (character) => {
    const code = character.codePointAt(0);
    return code < 32 ? String.fromCodePoint(0x2400 + code) : `\\u{${code.toString(16)}}`;
  });
}

/** The same on one line. */
export const oneLine = (text) => visible(text).replaceAll("\n", "↵").replaceAll("\t", "␉");

const isNearEnd = (box, height) => box.scrollHeight - box.scrollTop - height < 40;

/** Adds to a scrolling box, and follows its end unless the reader has scrolled away. */
export function appendFollowing(box, nodes) {
  const wasAtEnd = isNearEnd(box, box.clientHeight);
  for (const node of nodes) box.append(node);
  if (wasAtEnd) box.scrollTop = box.scrollHeight;
}

/** Keeps the end of a scrolling box in view when a message or an open setting takes some of its room. */
export function followEndOnResize(box) {
  let formerHeight = box.clientHeight;
  new ResizeObserver(() => {
    if (isNearEnd(box, formerHeight)) box.scrollTop = box.scrollHeight;
    formerHeight = box.clientHeight;
  }).observe(box);
}

/** A small button in a line of text. */
export const action = (label, onclick) => el("button.action", { type: "button", onclick }, label);

/** `remedy` is a button, which the error may bring. */
export function showError(error, remedy = error.remedy) {
  byId("status").replaceChildren();
  byId("error").replaceChildren(visible(error.message), ...(remedy ? [" ", remedy] : []));
}

/** Takes texts and elements. */
export function showStatus(...parts) {
  byId("error").replaceChildren();
  byId("status").replaceChildren(...parts.filter(Boolean));
}
