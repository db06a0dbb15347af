// The figures: one for each of an op's parts, the result and the mask.

import { $, fromTemplate, prose } from "./dom.js";
import { draw, makeZoomable } from "./zoom.js";

const LOOKS_LIKE_A_FIELD = /\.(flo5?|pfm)$|flow|map|grid\b/i;
const LOOKS_LIKE_A_CAMERA = /\.(json|ya?ml|xml)$/i;

/** `choose` is given `{part: file}` when the user picks a file, or `{part: null}` for none. */
export function showParts(op, choose) {
  $("#parts").replaceChildren(...op.parts.map((part) => partPanel(part, choose)));
}

function partPanel({ name, description, isRequired }, choose) {
  const panel = Object.assign(fromTemplate("part"), { id: `part-${name}` });
  const picker = $("input", panel);
  panel.dataset.part = name;
  $("b", panel).textContent = name;
  $("canvas", panel).ariaLabel = `The ${name}`;
  $(".about", panel).append(...prose(`${isRequired ? "" : "Optional. "}${description}`));
  $(".note", panel).id = `note-${name}`;
  picker.ariaLabel = `Choose a file for ${name}`;
  picker.addEventListener("change", () => {
    if (picker.files.length) choose({ [name]: picker.files[0] });
    picker.value = "";
  });
  if (isRequired) $(".remove", panel).remove();
  else $(".remove", panel).addEventListener("click", () => choose({ [name]: null }));
  panel.addEventListener("dragover", () => panel.classList.add("dropping"));
  for (const type of ["dragleave", "drop"]) {
    panel.addEventListener(type, () => panel.classList.remove("dropping"));
  }
  makeZoomable($(".stage", panel));
  return panel;
}

/** Show a view, and offer its file. Either may be absent. */
export function showPanel(panel, view, file) {
  const link = $(".save", panel);
  URL.revokeObjectURL(link.href);
  link.hidden = !file;
  if (file) {
    Object.assign(link, { href: URL.createObjectURL(file), download: file.name });
    link.ariaLabel = `Save ${file.name}`;
  }
  panel.classList.toggle("empty", !view && !file);
  const caption = [file?.name, view?.caption].filter(Boolean).join(" · ");
  Object.assign($("figcaption span", panel), { textContent: caption, title: caption });
  $("pre", panel).textContent = view?.text ?? "";
  draw($("canvas", panel), view);
}

/** One file dropped on a panel is that panel's. Otherwise its name tells what it likely is. */
export function partsDropped({ target, dataTransfer }, op) {
  const files = [...dataTransfer.files];
  const aimedAt = files.length === 1 && target.closest("[data-part]")?.dataset.part;
  const [subject, ...others] = op.parts.map(({ name }) => name);
  const guess = ({ name }) => {
    const isOperand = LOOKS_LIKE_A_FIELD.test(name) || LOOKS_LIKE_A_CAMERA.test(name);
    if (op.gives === "flow") return files[0].name === name ? subject : (others[0] ?? subject);
    return (isOperand && others.shift()) || subject;
  };
  return Object.fromEntries(files.map((file) => [aimedAt || guess(file), file]));
}
