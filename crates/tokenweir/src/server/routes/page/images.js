// Images that are pasted into a message. Each is a button beside its editor, which removes it.

import { el, showError } from "./dom.js";

/** Lets `editor` take pasted images, which `tray` shows. */
export function takePastedImages(editor, tray) {
  editor.addEventListener("paste", (event) => {
    const files = [...event.clipboardData.files].filter((file) => file.type.startsWith("image/"));
    // A spreadsheet offers its cells as text and as a picture.
    if (!files.length || event.clipboardData.types.includes("text/plain")) return;
    event.preventDefault();
    for (const file of files) addImage(file, tray, editor);
  });
}

function addImage(file, tray, editor) {
  const reader = new FileReader();
  reader.onerror = () => showError(new Error(`${file.name} cannot be read.`));
  reader.onload = () => showImages([reader.result], tray, editor);
  reader.readAsDataURL(file);
}

export function showImages(urls, tray, editor) {
  for (const src of urls) {
    const remove = () => (button.remove(), editor.focus());
    const image = el("img", { src, alt: "Remove this image" });
    const button = el("button.quiet", { type: "button", title: image.alt, onclick: remove }, image);
    tray.append(button);
  }
}

export const imagesIn = (tray) => [...tray.querySelectorAll("img")].map(({ src }) => src);

/** A message's content: its text alone, or its images and then its text. */
export function contentOf(text, urls) {
  const images = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  return images.length ? [...images, ...(text ? [{ type: "text", text }] : [])] : text;
}
