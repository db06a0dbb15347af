// Reads what the page needs to know out of options' text. The server reads more spellings.

/** The text as JSON, or undefined. */
export function fromJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export const isRow = (row, length) => row?.length === length && row.every?.(Number.isFinite);

/** The four points that the text holds, or null if it holds anything else. */
export function cornersIn(text) {
  const rows = fromJson(text);
  return rows?.length === 4 && rows.every?.((row) => isRow(row, 2)) ? rows : null;
}

/** The outer corners of a picture, clockwise from the top left. Pixel centres are at integers. */
export const outlineOf = (width, height) =>
  [[0, 0], [width, 0], [width, height], [0, height]].map(([x, y]) => [x - 0.5, y - 0.5]);

/** A chain's steps. One step needs no list around it. */
export const stepsIn = (text) => [fromJson(text)].flat();

export const stepsAsText = (steps) => `[${steps.map((step) => JSON.stringify(step)).join(",\n ")}]`;

/** Whether a chain's step is of the op that takes this part. */
export const takes = (step, part) => `${step?.op}`.toLowerCase().replace("_", "-") === part.step;
