"""Narrow a release's surface to what its user docs show.

The docs point to the OpenAPI schema, the proto, `--help` and the library's exports as references,
so those count whole. Another Python name counts if the docs spell it as code, and a constructor if
they call it.
"""

import re

CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
# The docs spell these members too, but as those of a `Result` and of a server's reply.
NAMESAKES = re.compile(r"python gridwarp\.(Gradients\.(?!warnings)|StoredField\.id)")


class Manual:
    """The README and the docs of a checkout."""

    def __init__(self, tree):
        pages = [page.read_text() for page in (tree / "README.md", *(tree / "docs").glob("*.md"))]
        code = "\n".join(span for page in pages for span in CODE.findall(page))
        self._spelt = words_of(code)
        self._called = set(re.findall(r"(\w+)\(", code))
        self._said_of_info = words_of(" ".join(re.findall(r".*`/v1/info`.*", "\n".join(pages))))

    def narrow(self, surface):
        shown = {name: facts for name, facts in surface.items() if self._shows(name)}
        for name, keys in shown.items():
            if name.startswith("rest reply /v1/info"):
                shown[name] = list(filter(self._shows_in_info, keys))
        return shown

    def _shows(self, name):
        section, _, rest = name.partition(" ")
        if section != "python":
            return True
        is_spelt = rest.startswith("gridwarp_kernels.") or words_of(rest) <= self._spelt
        is_called = self._called.issuperset(re.findall(r"(\w+)\(\)", rest))
        return is_spelt and is_called and not NAMESAKES.match(name)

    def _shows_in_info(self, key):
        """Most keys are given in prose, as "queued jobs" is."""
        return key in self._spelt or self._said_of_info.issuperset(key.split("_"))


def words_of(text):
    return set(re.findall(r"\w+", text))
