"""A packet's handoff on a page."""

from markupsafe import Markup

from okstra_workers.model.receipt import PacketRecord
from okstra_workers.views.blocks import Block, Text
from okstra_workers.views.report_formats import block_html
from okstra_workers.views.room import Room
from okstra_workers.views.sign_off import without_sign_off
from okstra_workers.views.typed import data_blocks


def handoff_html(packet: PacketRecord, most_bytes: int | None, own_page: str) -> Markup:
    """What does not fit is left to the packet's own page."""
    room = Room(most_bytes, own_page) if most_bytes else Room()
    blocks: list[Block] = [Text(without_sign_off(packet.handoff or ""), "prose")]
    if packet.data is not None and packet.status == "completed":  # An evaluation's data is its grade.
        blocks = list(data_blocks(packet.data))
    return room.each(blocks, caller=lambda block: block_html(block, room))
