import json
import random

import pytest

from okstra_workers.config import masking
from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Conversation
from okstra_workers.worker.conversations import Pieces, can_take, joined, program_of

KEY = "sk-" + "a1" * 20


def conversation(files, **fields):
    return Conversation(**{"runtime": "claude", "files": files, "folder": "", "step": "", **fields})


def turns(count, seed=1):
    noise = random.Random(seed)
    return [json.dumps({"said": noise.randbytes(5000).hex()}).encode() + b"\n" for _ in range(count)]


def read_back(files):
    listed, new = Pieces().cut(files, ())
    return joined(conversation(listed), {digest_of(piece): piece for piece in new}.__getitem__)


@pytest.mark.parametrize("between", [b"\n", b","], ids=["lines", "one line"])
def test_a_growing_record_stores_little_but_its_end(between):
    pieces, store, said = Pieces(), {}, [turn[:-1] + between for turn in turns(200)]
    for count in (190, 191, 200):
        record = b"".join(said[:count])
        listed, new = pieces.cut({"log": record}, store)
        assert count == 190 or sum(map(len, new)) < len(record) / 5
        store |= {digest_of(piece): piece for piece in new}
        assert joined(conversation(listed), store.__getitem__) == {"log": record}


def test_what_the_ledger_has_lost_is_given_again():
    pieces, files = Pieces(), {"log": b"".join(turns(40))}
    listed, first = pieces.cut(files, ())
    assert pieces.cut(files, listed["log"]) == (listed, [])
    assert pieces.cut(files, listed["log"][1:]) == (listed, first[:1])


def test_any_bytes_come_back():
    files = {"empty": b"", "a/b": random.Random(1).randbytes(300_000), "cut": "é".encode()[:1]}
    assert read_back(files) == files


def test_a_secret_is_masked_and_the_lines_stay_json():
    pieces = Pieces()
    _, [piece] = pieces.cut({"log": json.dumps({"said": f"key:\n{KEY}\n"}).encode()}, ())
    assert (json.loads(piece), pieces.has_masked) == ({"said": "key:\n***\n"}, True)


def test_words_numbers_and_code_stay_as_they_are(monkeypatch):
    long = "assistant-0a1b2c3d4e5f-password"
    monkeypatch.setattr(masking, "_of_process", masking.Masker(["postgres", "000000", long]))
    code = "URL = 'http://localhost:8000'\n\n@app.route  # postgres password"
    files = {"log": json.dumps({"type": "assistant", "tokens": 1000000, "text": code}).encode()}
    assert read_back(files) == files
    assert read_back({"log": f"{long}, {long[:20]}...".encode()}) == {"log": b"***, ***..."}


def test_a_private_key_is_masked_wherever_a_block_ends():
    body = b"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 20
    key = b"-----BEGIN PRIVATE KEY-----\n" + body + b"-----END PRIVATE KEY-----\n"
    before = b"word\n" * ((128 * 1024 - 200) // 5)
    assert read_back({"notes": before + key}) == {"notes": before + b"***\n"}


def test_a_conversation_goes_only_to_a_program_that_knows_it():
    own, other = (ModelSettings(runtime="command", command=[name]) for name in ("agent", "other"))
    kept = conversation({}, runtime="command", model="fast", program=program_of(own))
    assert can_take(kept, "spare", own)
    assert can_take(kept, "fast", other)  # Another machine may have it at another path.
    assert not can_take(kept, "spare", other)
    assert can_take(conversation({}, model="opus"), "sonnet", ModelSettings(runtime="claude"))
    assert not can_take(conversation({}, model="fast"), "fast", ModelSettings(runtime="codex"))
