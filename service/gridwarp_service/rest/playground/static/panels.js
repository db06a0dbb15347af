// The figures: one for each of an op's parts, the result and the mask.

import { textBox } from "./controls.js";
import { $, element, fromTemplate, prose } from "./dom.js";
import { stepsIn, takes } from "./values.js";
import { draw, makeZoomable } from "./zoom.js";

const offered = new WeakMap(); // The file that each panel's Save gives, with its URL.

/** `setFiles` is given `{part: file}` when the user picks a file, or `{part: null}` for none. */
export function showParts(op, setFiles) {
  $("#parts").replaceChildren(...op.parts.map((part) => partPanel(part, setFiles)));
}

function partPanel({ name, description, kind, isRequired, step }, setFiles) {
  const panel = Object.assign(fromTemplate("part"), { id: `part-${name}`, hidden: Boolean(step) });
  const picker = $("input", panel);
  panel.dataset.part = name;
  $("b", panel).textContent = name;
  $("canvas", panel).ariaLabel = `The ${name}`;
  $(".about", panel).append(...prose(`${isRequired || step ? "" : "Optional. "}${description}`));
  $(".note", panel).id = `note-${name}`;
  if (kind === "camera") {
    const labels = { placeholder: "Or type it", ariaLabel: `Type the ${name}` };
    $("footer", panel).before(element("p", {}, ...textBox(name, ["equirect"], labels)));
  }
  picker.ariaLabel = `Choose a file for ${name}`;
  picker.addEventListener("change", () => {
    if (picker.files.length) setFiles({ [name]: picker.files[0] });
    picker.value = "";
  });
  $(".remove", panel).ariaLabel = `Remove ${name}`;
  $(".remove", panel).addEventListener("click", () => setFiles({ [name]: null }));
  panel.addEventListener("dragover", () => panel.classList.add("dropping"));
  for (const type of ["dragleave", "drop"]) {
    panel.addEventListener(type, () => panel.classList.remove("dropping"));
  }
  makeZoomable($(".stage", panel));
  return panel;
}

/** Show a call's files, given a view of each by part. */
export function showInputs({ op, files, options, standIns }, views) {
  const steps = stepsIn(options.steps);
  for (const part of op.parts) {
    const { name } = part;
    const panel = $(`#part-${name}`);
    const isUsed = !part.step || files[name] || options[name] || steps.some((s) => takes(s, part));
    panel.hidden = !isUsed;
    panel.classList.toggle("stand-in", standIns.includes(name));
    showPanel(panel, views[name], files[name]);
  }
}

/** Show a view, and offer its file. Either may be absent. */
export function showPanel(panel, view, file) {
  if (offered.get(panel)?.file !== file) {
    URL.revokeObjectURL(offered.get(panel)?.href);
    offered.set(panel, file && { file, href: URL.createObjectURL(file) });
  }
  Object.assign($(".save", panel), { hidden: !file, ariaLabel: `Save ${file?.name}` });
  panel.classList.toggle("empty", !view && !file);
  const caption = [file?.name, view?.caption].filter(Boolean).join(" · ");
  Object.assign($("figcaption span", panel), { textContent: caption, title: caption });
  $("pre", panel).textContent = view?.text ?? "";
  draw($("canvas", panel), view);
}

/** Download the file that a panel now shows, if it has one. */
export function save(panel) {
  const { file, href } = offered.get(panel) ?? {};
  if (file) element("a", { href, download: file.name }).click();
}
