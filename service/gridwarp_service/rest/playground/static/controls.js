// A control for each of an op's options, made from the schema alone.

import { $, element, prose } from "./dom.js";

const SHORT_VALUE = 16;

/** `preset` holds a sample's options, as text. They come first, and a blank one is only offered. */
export function showControls(op, preset) {
  const rest = op.options.filter(({ name }) => !(name in preset));
  const named = (name) => op.options.find((option) => option.name === name);
  const groups = {
    "Try these": Object.keys(preset).map(named),
    [`More for ${op.route}`]: rest.filter(({ isCommon }) => !isCommon),
    [`For every op on ${op.gives}s`]: rest.filter(({ isCommon }) => isCommon),
  };
  const fieldset = ([title, options]) => {
    const rows = options.map((option) => row(option, preset[option.name]));
    return element("fieldset", { hidden: !rows.length }, element("legend", {}, title), ...rows);
  };
  $("#options").replaceChildren(...Object.entries(groups).map(fieldset));
  $("#options").scrollTop = 0;
}

/** The options that differ from the op's defaults, as form fields. */
export function readControls(op) {
  const given = op.options.flatMap((option) => {
    const { type, checked, value } = $(`#option-${option.name}`);
    const text = type === "checkbox" ? `${checked}` : value.trim();
    // A typed default still counts: a `quality` of 95 makes WebP lossy.
    const isDefault = type !== "text" && text === `${option.default ?? ""}`;
    return text && !isDefault ? [[option.name, text]] : [];
  });
  return Object.fromEntries(given);
}

function row(option, value) {
  const { name, description } = option;
  const control = Object.assign(controlFor(option, value), { name, id: `option-${name}` });
  control.setAttribute("aria-describedby", `note-${name} about-${name}`);
  return element(
    "div",
    { className: value?.length > SHORT_VALUE ? "option wide" : "option" },
    element("label", { htmlFor: control.id }, name),
    control,
    element("p", { id: `note-${name}`, className: "note" }),
    element("p", { id: `about-${name}`, className: "about" }, ...prose(description)),
    ...suggestionsFor(control, description),
  );
}

function controlFor(option, value) {
  const standard = `${option.default ?? ""}`;
  if (option.type === "boolean") {
    return element("input", { type: "checkbox", checked: (value || standard) === "true" });
  }
  if (option.enum) {
    const words = standard ? option.enum : ["", ...option.enum];
    const choices = words.map((word) => new Option(word || "left out", word));
    return Object.assign(element("select", {}, ...choices), { value: value || standard });
  }
  // Numbers are text too: the server reads them, and says best what is wrong with one.
  const plain = { type: "text", spellcheck: false, autocapitalize: "off" };
  return element("input", { ...plain, value: value ?? "", placeholder: standard });
}

/** A list of words, such as `padding`, is text whose description ends with the words. */
function suggestionsFor(control, description) {
  const words = description.match(/ Values: (.+)\.$/)?.[1].split(", ");
  if (!words) return [];
  const id = `words-${control.name}`;
  control.setAttribute("list", id);
  return [element("datalist", { id }, ...words.map((word) => new Option(word)))];
}
