// A control for each of an op's options, made from the schema alone. The job holds their values.

import { $, element, prose } from "./dom.js";

const LONG_OPTIONS = ["matrix", "points", "to_points", "boxes", "rotation", "steps"];
const CONTROLS = "[id^=option-]";

export function showControls({ op, featured, own }) {
  const rest = op.options.filter(({ name }) => !featured.includes(name));
  const groups = {
    "Try these": featured.flatMap((name) => op.options.filter((option) => option.name === name)),
    [`More for ${op.route}`]: rest.filter(({ isCommon }) => !isCommon),
    [`For every op on ${op.gives}s`]: rest.filter(({ isCommon }) => isCommon),
  };
  const fieldset = ([title, options]) => {
    const legend = element("legend", {}, title);
    return element("fieldset", { hidden: !options.length }, legend, ...options.map(row));
  };
  $("#options").replaceChildren(...Object.entries(groups).map(fieldset));
  $("#options").scrollTop = 0;
  showValues({ shown: own.options, standIns: [] });
}

/** Set every control to its text in `shown`, or else to its default. */
export function showValues({ shown, standIns }) {
  for (const control of document.querySelectorAll(CONTROLS)) {
    const text = shown[control.name] ?? control.dataset.standard ?? "";
    control.closest(".option")?.classList.toggle("stand-in", standIns.includes(control.name));
    if (control.type === "checkbox") control.checked = text === "true";
    // Setting the same text again would move the caret of someone who is typing.
    else if (textOf(control) !== text) control.value = text;
  }
}

/** `edit` is given an option's name, its new text, and whether more may be typed in a moment. */
export function onEdit(edit) {
  addEventListener("input", ({ target }) => {
    if (target.matches(CONTROLS)) edit(target.name, textOf(target), target.type.startsWith("text"));
  });
}

const textOf = ({ type, checked, value }) => (type === "checkbox" ? `${checked}` : value.trim());

/** A text box with words to pick from, and the list of those words. */
export function textBox(name, words, properties) {
  const plain = { name, id: `option-${name}`, spellcheck: false, autocapitalize: "off" };
  if (name === "steps") return [element("textarea", { ...plain, rows: 5 })];
  const box = element("input", { type: "text", ...plain, ...properties });
  if (!words) return [box];
  box.setAttribute("list", `words-${name}`);
  return [box, element("datalist", { id: `words-${name}` }, ...words.map((w) => new Option(w)))];
}

function row(option) {
  const { name, description } = option;
  const [control, ...suggestions] = controlFor(option);
  control.setAttribute("aria-describedby", `note-${name} about-${name}`);
  return element(
    "div",
    { className: LONG_OPTIONS.includes(name) ? "option wide" : "option" },
    element("label", { htmlFor: control.id }, name),
    control,
    element("p", { id: `note-${name}`, className: "note" }),
    element("p", { id: `about-${name}`, className: "about" }, ...prose(description)),
    ...suggestions,
  );
}

function controlFor({ name, type, choices, words, default: value }) {
  const standard = `${value ?? ""}`;
  // Numbers are text too: the server reads them, and says best what is wrong with one.
  if (!choices) return textBox(name, words, { placeholder: standard });
  const entry = (word) => new Option(word || "left out", word);
  // A switch with no default has three states, so it is a menu too.
  const control =
    type === "boolean" && standard
      ? element("input", { type: "checkbox" })
      : element("select", {}, ...(standard ? choices : ["", ...choices]).map(entry));
  control.dataset.standard = standard;
  return [Object.assign(control, { name, id: `option-${name}` })];
}
