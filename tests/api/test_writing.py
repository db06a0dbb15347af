"""The SDK, the commands and the video writer all treat links, modes and streams alike."""

import os
import stat
from pathlib import Path

import pytest

from gridwarp._cli.commands import app
from gridwarp._results.saving import draft_for, write_whole
from tests.api.clips import write_clip


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o027)
    yield
    os.umask(before)


@pytest.fixture(params=["result", "flow", "command", "video"])
def writer(request, server, client, pixels, flow):
    """Give a file's name, a function that writes it, and bytes that it must then hold."""

    def run(line):
        app([*line.split(), "--scale", "1", "--url", server.url], standalone_mode=False)

    match request.param:
        case "result":
            return Path("out.png"), client.resize(pixels, scale=1).save, b"IEND"
        case "flow":
            return Path("out.flo"), client.flow_resize(flow, scale=1).save, b"PIEH"
        case "command":
            client.resize(pixels, scale=1).save("in.png")
            return Path("out.png"), lambda path: run(f"resize in.png -o {path}"), b"IEND"
    write_clip("in.mp4", [0, 40])
    return Path("out.mp4"), lambda path: run(f"resize in.mp4 -o {path}"), b"moov"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_links_are_followed_and_modes_kept(writer):
    path, write, mark = writer
    Path("store").mkdir()
    path.symlink_to("store/link")
    Path("store/link").symlink_to("file")
    file = Path("store/file")
    write(path)
    assert mark in file.read_bytes()
    assert mode_of(file) == 0o640

    file.write_text("older")
    file.chmod(0o464)
    write(path)
    assert mark in file.read_bytes()
    assert mode_of(file) == 0o464
    assert path.is_symlink()
    assert sorted(each.name for each in Path("store").iterdir()) == ["file", "link"]


def test_a_named_pipe_is_written_to(writer):
    path, write, mark = writer
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(path)
        assert mark in reader.read()
    assert path.is_fifo()


def test_stdout_is_written_where_it_stands(capfdbinary):
    os.write(1, b"first, ")
    Path("link").symlink_to("/dev/stdout")
    write_whole(Path("link"), b"second")
    assert capfdbinary.readouterr().out == b"first, second"


def test_a_private_file_stays_private_and_whole_until_its_successor_is():
    (path := Path("out")).write_text("older")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), draft_for(path) as draft:  # noqa: PT012
        draft.write_text("half")
        assert (mode_of(draft), path.read_text()) == (0o600, "older")
        raise KeyboardInterrupt
    assert (list(Path().iterdir()), path.read_text()) == ([path], "older")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_group_are_kept():
    (path := Path("out")).touch()
    os.chown(path, 1234, 5678)
    write_whole(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (1234, 5678, b"new")


@pytest.mark.parametrize(
    ("target", "cause"), [("link", "levels of symbolic links"), ("absent/../x", "No such file")]
)
def test_a_link_that_leads_nowhere_is_named_and_left(target, cause):
    (path := Path("link")).symlink_to(target)
    with pytest.raises(OSError, match=f"{cause}.*'link'"):
        write_whole(path, b"new")
    assert (list(Path().iterdir()), path.is_symlink()) == ([path], True)
