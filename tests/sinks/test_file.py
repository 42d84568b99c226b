import asyncio
import json
import os

import pytest

from spanscore.sinks.contract import SinkUnusable
from spanscore.sinks.lines import encode_lines
from tests.support.scores import delivering, passes
from tests.support.wait import eventually

LINE = encode_lines(passes(1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.jsonl"


async def deliver(path, scores):
    async with delivering(file={"path": path}) as delivery:
        await delivery.deliver(scores)


async def test_lines_are_synced_before_the_call_returns(path, monkeypatch):
    synced, fsync, scores = [], os.fsync, passes(3)
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.append(path.read_bytes())))

    await deliver(path, scores)

    assert synced[-1] == encode_lines(scores)


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        (LINE, LINE),
        (LINE + LINE[:90], LINE),
        (LINE + LINE[:3], LINE),
        (LINE + bytes(4096), LINE),
        (LINE[:90], b""),
        (LINE[:-1], LINE),
        (b"someone's notes", b"someone's notes\n"),
    ],
    ids=["whole", "half", "three bytes", "zeros", "only half", "no newline", "not ours"],
)
async def test_only_a_line_that_a_crash_cut_short_is_removed(path, found, kept):
    path.write_bytes(found)
    scores = passes(2)

    await deliver(path, scores)

    assert path.read_bytes() == kept + encode_lines(scores)


async def test_replicas_can_share_a_file(path):
    await asyncio.gather(*(deliver(path, passes(3000)) for _ in range(4)))

    assert len({json.loads(line)["id"] for line in path.read_bytes().splitlines()}) == 12_000


async def test_scores_wait_while_the_folder_is_gone_and_then_start_a_new_file(tmp_path):
    folder, scores = tmp_path / "out", passes(2)
    folder.mkdir()
    async with delivering(file={"path": folder / "scores.jsonl"}) as delivery:
        folder.rename(tmp_path / "rotated")
        call = asyncio.create_task(delivery.deliver(scores))
        await eventually(lambda: delivery.stats["file"].failing)
        folder.mkdir()
        await call

    assert (folder / "scores.jsonl").read_bytes() == encode_lines(scores)


async def test_a_pipe_can_be_the_file():
    (reading, writing), scores = os.pipe(), passes(2)

    await deliver(f"/dev/fd/{writing}", scores)

    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert pipe.read() == encode_lines(scores)


@pytest.mark.parametrize(("name", "cause"), [("missing/scores.jsonl", "no folder"), ("", "Is a directory")])
async def test_an_unwritable_path_fails_at_the_start(tmp_path, name, cause):
    with pytest.raises(SinkUnusable, match=f"sinks.file.path is {tmp_path}.*{cause}"):
        await deliver(tmp_path / name, passes(0))


async def test_a_pipe_that_stalls_in_the_middle_of_a_line_gets_whole_lines(monkeypatch):
    monkeypatch.setattr("spanscore.sinks.file._READER_SECONDS", 0.05)
    (reading, writing), scores = os.pipe(), passes(1000)
    async with delivering(file={"path": f"/dev/fd/{writing}"}) as delivery:
        call = asyncio.create_task(delivery.deliver(scores))
        await eventually(lambda: delivery.stats["file"].failing)
        with os.fdopen(reading, "rb") as pipe:
            read = asyncio.create_task(asyncio.to_thread(pipe.readlines))
            await call
            os.close(writing)
            assert set(await read) == set(encode_lines(scores).splitlines(keepends=True))
