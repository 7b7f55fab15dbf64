import gzip
import io
import os
from contextlib import closing

import pytest

from nearveil import InputError, read_visits
from nearveil.visits import follow

HEADERS = {
    "user,time,host\n": "ann,2024-01-01 10:00:00,{}\n",
    "#Software: x\n#Fields: date time c-ip cs-host\n": "2024-01-01 10:00:00 10.0.0.1 {}\n",
    "": "1704103200.000 5 10.0.0.1 TCP_MISS/200 9 GET http://{}/ ann DIRECT/1.1.1.1 -\n",
}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(follow, "_PAUSE_SECONDS", 0.001)


def until_silent(pieces):
    found = []
    for _ in range(2):  # Changing files takes a turn.
        for piece in iter(pieces.__next__, None):
            found += read_visits(piece, timezone="UTC").table["host"].to_list()
    return found


@pytest.mark.parametrize(("header", "line"), HEADERS.items(), ids=["csv", "w3c", "squid"])
def test_no_line_is_lost_or_repeated_through_rotation(header, line, tmp_path):
    path, old = tmp_path / "access.log", tmp_path / "access.log.1"

    def append(file, text):
        with file.open("a") as opened:
            opened.write(text)

    append(path, header + line.format("a.org") + line.format("b.org")[:9])
    with closing(follow.pieces([path], io.BytesIO())) as pieces:
        assert until_silent(pieces) == ["a.org"]
        append(path, line.format("b.org")[9:])
        assert until_silent(pieces) == ["b.org"]
        path.rename(old)
        assert until_silent(pieces) == []
        append(old, line.format("c.org"))
        append(path, header + line.format("d.org"))
        assert until_silent(pieces) == ["c.org", "d.org"]
        path.write_text(header + line.format("e.org") * 3)
        assert until_silent(pieces) == ["e.org"] * 3


def test_a_named_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "log")
    with pytest.raises(InputError, match="standard input"):
        next(follow.pieces([tmp_path / "log"], io.BytesIO()))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_to_its_end(pack, monkeypatch):
    monkeypatch.setattr(follow, "_PIECE_BYTES", 100)
    monkeypatch.setattr(follow, "_READ_BYTES", 50)
    hosts = [f"h{number}.org" for number in range(12)]
    text = "user,time,host\n" + "\n".join(f"ann,2024-01-01 10:00,{host}" for host in hosts)
    pieces = follow.pieces([follow.STANDARD_INPUT], io.BytesIO(pack(text.encode())))
    assert [h for piece in pieces if piece for h in read_visits(piece).table["host"]] == hosts
