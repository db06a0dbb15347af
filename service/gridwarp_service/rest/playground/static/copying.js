// The Copy buttons.

const SAID_MS = 2000;

/** `settled()` resolves once the snippets are those of the controls as they now stand. */
export function copyOnClick(button, snippet, settled) {
  let timer;
  button.addEventListener("click", async () => {
    const text = settled().then(() => snippet.textContent);
    const isCopied = await toClipboard(text).catch(() => text.then(() => bySelection(snippet)));
    button.textContent = isCopied ? "Copied" : "Press Ctrl+C";
    clearTimeout(timer);
    timer = setTimeout(() => (button.textContent = "Copy"), SAID_MS);
  });
}

/** Safari only lets a write begin during the click, so it is given the promise of the text. */
async function toClipboard(text) {
  const blob = text.then((lines) => new Blob([lines], { type: "text/plain" }));
  await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
  return true;
}

/** Beyond localhost, a page on plain HTTP has no `navigator.clipboard`. */
function bySelection(snippet) {
  getSelection().selectAllChildren(snippet);
  return document.execCommand("copy");
}
