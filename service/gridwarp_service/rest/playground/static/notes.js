// Puts errors and warnings under the result, and beside the control or file that caused them.

import { $, element, prose } from "./dom.js";

const ABOUT_THE_CALL = [404, 413, 415, 422];

/** `given` names the call's parts and options, and `touched` the one that was changed last. */
export function showNotes({ error, warnings = [] }, given, touched) {
  for (const note of document.querySelectorAll(".note")) note.replaceChildren();
  for (const control of document.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  $("#error").replaceChildren(...prose(error?.message ?? ""));
  $("#warnings").replaceChildren(...warnings.map((text) => element("p", {}, ...prose(text))));

  for (const text of warnings) addNote(suspectIn(text, given, touched), text, "warning");
  if (!ABOUT_THE_CALL.includes(error?.status)) return;
  for (const [name, text] of causesOf(error.message, given, touched)) {
    addNote(name, text, "error");
    $(`#option-${name}`)?.setAttribute("aria-invalid", "true");
  }
}

const addNote = (name, text, className) =>
  $(`#note-${name}`)?.append(element("span", { className }, ...prose(text)));

const namedIn = (text) =>
  Array.from(text.matchAll(/`(\w+)[^`]*`/g), ([, name]) => name).filter((n) => $(`#note-${n}`));

/** Pairs of a name and what is wrong with it. */
function causesOf(detail, given, touched) {
  const faults = [...detail.matchAll(/Option `(\w+)`: (.+?)(?= Option `|$)/gs)];
  if (faults.length) return faults.map(([, name, text]) => [name, text]);
  return [[suspectIn(detail, given, touched), detail]];
}

/** The server names a cause only in its prose, and often along with the option that cures it. */
function suspectIn(detail, given, touched) {
  const named = namedIn(detail);
  if (named.includes(touched)) return touched;
  return named.find((name) => given.includes(name)) ?? named[0] ?? touched;
}
