// Requests to the server that sent this page.

export const SERVER = new URL(".", location).href.replace(/\/$/, "");

/** An error reply, with its `status` and `code`. */
export class Refusal extends Error {
  constructor(status, { code, detail = `The server answered ${status}.` }) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

async function send(path, request) {
  const response = await fetch(path, request).catch(() => {
    throw new Error(`Cannot reach ${SERVER}. Check that the server is running, then try again.`);
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export const fetchSchema = async () => (await send("openapi.json")).json();

/** A function that posts a form, and perhaps headers, to a route, until `signal` ends it. */
export const poster = (key, signal) => async (route, fields, wishes) => {
  if (/[^!-~]/.test(key)) throw new Error("An API key has no spaces, and only ASCII characters.");
  const headers = { ...wishes, ...(key && { Authorization: `Bearer ${key}` }) };
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const began = performance.now();
  const response = await send(`v1/${route}`, { method: "POST", headers, body, signal });
  const content = await response.arrayBuffer();
  return { content, headers: response.headers, elapsed: performance.now() - began };
};

export function warningsOf({ headers }) {
  const details = (headers.get("X-Warning") ?? "").matchAll(/detail=("(?:[^"\\]|\\.)*")/g);
  return Array.from(details, ([, text]) => JSON.parse(text));
}

export function timingsOf({ headers, elapsed }) {
  const stages = (headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.-]+)/g);
  return [
    ...Array.from(stages, ([, stage, duration]) => [stage, `${duration} ms`]),
    ["round trip", `${elapsed.toFixed(0)} ms`],
    ...(headers.has("X-Backend") ? [["backend", headers.get("X-Backend")]] : []),
  ];
}
