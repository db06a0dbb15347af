// Builds elements. Text only ever goes in as text, so no file name or option can become markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

export function svg(tag, attributes, ...children) {
  const created = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) created.setAttribute(name, value);
  created.append(...children);
  return created;
}

export const fromTemplate = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);

/** The server's prose as nodes, with what it has in backticks as code. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, i) => (i % 2 ? element("code", {}, piece) : piece));
