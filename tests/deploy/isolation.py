"""Runs Python in namespaces of its own, where the one network interface is loopback."""

import json
import os
import subprocess
import sys
import tempfile

from tests.deploy.programs import DEPLOY, find, output_of

_MARK = "TESTS_ARE_ISOLATED"


def run_isolated(*arguments, timeout=900):
    """Return the exit status. Whatever the program starts or mounts ends with it."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = [find("unshare"), *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
    shell = ["sh", "-c", '"$0" link set lo up && "$@"', find("ip")]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GRIDWARP_"))}
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # Short: it holds Unix sockets.
        # Ray keeps its cluster's token in the home folder.
        own = {_MARK: "1", "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": folder, "HOME": folder}
        command = [*unshare, *shell, sys.executable, *arguments]
        run = subprocess.run(command, env=inherited | own, cwd=DEPLOY.parent, timeout=timeout)
    return run.returncode


def is_isolated():
    links = json.loads(output_of("ip", "-json", "link", "show", "up"))
    return _MARK in os.environ and [link["ifname"] for link in links if link] == ["lo"]
