"""The API keys that open the service, and the check of a caller's."""

import hashlib
import hmac
import re
from collections.abc import Iterable, Iterator
from typing import Self

from gridwarp import AuthenticationError
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

_SENDABLE = re.compile(r"[!-~]+")


class Keys:
    """The keys that callers may send. With none, everyone is let in."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._digests = list(map(_digest, keys))

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Those of `api_key` and `api_key_file`."""
        return cls(_read(settings))

    @property
    def are_required(self) -> bool:
        return bool(self._digests)

    def check(self, authorization: str) -> None:
        """Raise `AuthenticationError` unless this `Authorization` header holds one of the keys."""
        if not self.are_required:
            return
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationError(
                "This server needs an API key. Send it as `Authorization: Bearer KEY`, "
                "or give the SDK `api_key`."
            )
        # Digests are of one length and all are compared, so the time taken tells nothing of a key.
        given = _digest(key.strip())
        if not sum(hmac.compare_digest(given, digest) for digest in self._digests):
            raise AuthenticationError("The API key is not one of this server's. Check `api_key`.")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="backslashreplace")).digest()


def _read(settings: Settings) -> Iterator[str]:
    if settings.api_key is not None:
        yield from _checked("api_key", settings.api_key.get_secret_value().split(","))
    if (file := settings.api_key_file) is not None:
        try:
            lines = file.read_text("utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            detail = f"Setting `api_key_file`: cannot read {file}: {error.strerror}."
            raise StartupError(detail) from None
        uncommented = [line for line in lines if not line.lstrip().startswith("#")]
        yield from _checked("api_key_file", uncommented)


def _checked(setting: str, entries: list[str]) -> list[str]:
    keys = [key for entry in entries if (key := entry.strip())]
    if not keys:  # Whoever set it meant to shut the door, so it must not be left open.
        raise StartupError(f"Setting `{setting}`: it holds no key.")
    if not all(map(_SENDABLE.fullmatch, keys)):
        raise StartupError(f"Setting `{setting}`: a key holds a space or a character beyond ASCII.")
    return keys
