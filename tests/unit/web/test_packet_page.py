from types import SimpleNamespace

from okstra_workers.model.listings import Page
from okstra_workers.model.receipt import CandidateRecord, PacketRecord
from okstra_workers.web import work
from okstra_workers.web.rendering import render
from tests.support.records import receipt


def test_a_packets_page_has_every_try_as_text():
    tries = [
        CandidateRecord(number=1, outcome="rejected", why="<b>Wrong</b>", patch="+first guess\n"),
        CandidateRecord(number=2, outcome="accepted", chosen=True, patch="+the answer\n"),
    ]
    packet = PacketRecord(
        packet_id="fix",
        number=1,
        status="completed",
        objective="Fix it.",
        patch=tries[1].patch,
        candidates=tries,
    )

    operations = SimpleNamespace(
        packets=lambda *_: Page(items=[packet]), overview=lambda *_, brief: receipt(packets=[packet])
    )
    request = SimpleNamespace(
        http=SimpleNamespace(path_params={"place": 1}), run_id="r1", operations=operations, show=render
    )

    page = work.packet(request).body.decode()

    assert "&lt;b&gt;Wrong" in page
    assert (page.count("first guess"), page.count("the answer"), page.count(">chosen<")) == (1, 1, 1)
