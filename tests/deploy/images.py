"""Builds the Dockerfile and runs its images, with Docker if an engine answers or else Buildah."""

import contextlib
import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

from tests.deploy.programs import DEPLOY, find, output_of

# Those that the caller sets go to the build.
BUILD_ARGUMENTS = ("PYTHON_IMAGE", "TORCH", "TORCHCODEC", "TORCH_INDEX_URL")


def choose(directory):
    ask = ["docker", "info"]
    has_engine = shutil.which("docker") and subprocess.run(ask, capture_output=True).returncode == 0
    return Docker() if has_engine else Buildah(directory)


def build_flags(target):
    given = (
        f"--build-arg={name}={os.environ[name]}" for name in BUILD_ARGUMENTS if name in os.environ
    )
    return [*given, f"--target={target}", f"--tag=gridwarp-test:{target}", DEPLOY.parent]


class Docker:
    def build(self, target):
        subprocess.run(["docker", "build", *build_flags(target)], check=True)

    def config(self, target):
        return json.loads(output_of("docker", "inspect", f"gridwarp-test:{target}"))[0]["Config"]

    @contextlib.contextmanager
    def container(self, target):
        """Yield the words that run a command in it, as its user and on the host's network."""
        idle = "--entrypoint=sleep", f"gridwarp-test:{target}", "infinity"
        name = output_of("docker", "run", "--detach", "--network=host", *idle).strip()
        try:
            yield ["docker", "exec", name]
        finally:
            output_of("docker", "rm", "--force", name)


class Buildah:
    """It needs root, but no daemon, overlay filesystem or image registry."""

    def __init__(self, directory):
        self._directory = directory
        storage = f"--root={directory}/storage", f"--runroot={directory}/run"
        self._command = [find("buildah"), "--storage-driver=vfs", *storage]
        self._base = os.environ.get("PYTHON_IMAGE") or self._make_base()

    def build(self, target):
        flags = ["--isolation=chroot", "--format=docker", f"--build-arg=PYTHON_IMAGE={self._base}"]
        subprocess.run([*self._command, "build", *flags, *build_flags(target)], check=True)

    def config(self, target):
        image = json.loads(self._run("inspect", "--type=image", f"gridwarp-test:{target}"))
        return image["Docker"]["config"]

    @contextlib.contextmanager
    def container(self, target):
        """Yield the words that run a command in it, as its user and on the host's network."""
        name = self._run("from", f"gridwarp-test:{target}")
        try:
            yield [*self._command, "run", "--isolation=chroot", name, "--"]
        finally:
            self._run("rm", name)
            self._run("rmi", f"gridwarp-test:{target}")  # Under vfs, each is a whole copy.

    def _make_base(self):
        """Debian with Python and its headers, and like the usual base with no compiler."""
        root = self._directory / "debian"
        packages = "python3-venv,libpython3-dev,python-is-python3,ca-certificates"
        flags = "--variant=minbase", f"--include={packages}"
        output_of("debootstrap", *flags, "bookworm", root)
        # pip in the build trusts whom this host trusts, which matters behind a proxy.
        shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/host.pem")
        Path(root, "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/host.pem\n")
        container = self._run("from", "scratch")
        self._run("add", container, root, "/")
        self._run("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self._run("commit", "--rm", container, "gridwarp-test-base")
        return "localhost/gridwarp-test-base"

    def _run(self, *arguments):
        return output_of(*self._command, *arguments).strip()
