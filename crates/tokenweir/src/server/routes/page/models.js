// The choice among the models that this key may use.

import { byId, el } from "./dom.js";
import { request } from "./server.js";

const select = byId("model");

/** Until the server has listed its models there is none, and requests go to its default. */
export const chosenModel = () => select.value || undefined;

export const withModel = (path) => (select.value ? `${path}?${new URLSearchParams({ model: select.value })}` : path);

/** Lists the models, and chooses `wanted`. Tells whether it is among them. */
export async function listModels(wanted) {
  const names = (await (await request("v1/models")).json()).data.map(({ id }) => id);
  const isListed = names.includes(wanted);
  select.replaceChildren(...names.map((name) => el("option", { value: name, selected: name === wanted }, name)));
  select.hidden = names.length === 0;
  return isListed;
}
