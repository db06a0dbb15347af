"""Deliberate changes since a release. One is accepted only while CHANGELOG.md tells users of it."""

import re

# For each release: a pattern for the complaints of `surface.breaks`, and words that the changelog
# must have in the cell of an upgrade step.
DELIBERATE = {
    "bde7ee4": {
        r"(transform|reproject).* antialias has lost \[default [Ff]alse\]": "`antialias=false`",
        r"(Transform|Reproject)Request\.antialias has lost \[singular\]": "`antialias=false`",
        r" estimate has lost \[default '?similarity'?\]": "`estimate=similarity`",
        r" padding has lost \[default '?zeros'?\]": "`padding=zeros`",
    },
}


def unannounced(complaints, release, changelog):
    """Give the complaints for which the changelog has no upgrade step above the release."""
    since = changelog.partition(f"\n## {release}")[0]
    steps = "\n".join(re.findall(r"^\|.+\|(.+)\|$", since, re.MULTILINE))
    for complaint in complaints:
        known = DELIBERATE.get(release, {}).items()
        words = next((words for pattern, words in known if re.search(pattern, complaint)), None)
        if words is None:
            yield complaint
        elif words not in steps:
            yield f"{complaint}, and no upgrade step in CHANGELOG.md says {words}"
