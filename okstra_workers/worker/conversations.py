"""A conversation's files as masked pieces, of which a later checkpoint stores only the new ones."""

from collections.abc import Callable, Container, Iterator, Mapping

from okstra_workers.config.masking import masked_conversation
from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Conversation

_BLOCK_BYTES = 128 * 1024
_PIECE_BYTES = 2 * _BLOCK_BYTES


class Pieces:
    """For one call."""

    def __init__(self) -> None:
        self.has_masked = False
        self._of_block: dict[str, list[str]] = {}

    def cut(
        self, files: Mapping[str, bytes], stored: Container[str]
    ) -> tuple[dict[str, list[str]], list[bytes]]:
        """Gives each file's digests, and the pieces that are not `stored`."""
        listed: dict[str, list[str]] = {name: [] for name in files}
        new: dict[str, bytes] = {}
        known, self._of_block = self._of_block, {}
        for name, data in files.items():
            for block in _blocks(data):
                digests = known.get(key := digest_of(block))
                if digests is None or not all(digest in stored for digest in digests):
                    pieces = self._masked_pieces(block)
                    digests = list(map(digest_of, pieces))
                    new |= dict(zip(digests, pieces, strict=True))
                listed[name] += self._of_block.setdefault(key, digests)
        return listed, [piece for digest, piece in new.items() if digest not in stored]

    def _masked_pieces(self, block: bytes) -> list[bytes]:
        masked = masked_conversation(block.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        self.has_masked = self.has_masked or masked != block
        return [masked[at : at + _PIECE_BYTES] for at in range(0, len(masked), _PIECE_BYTES)]


def _blocks(data: bytes) -> Iterator[bytes]:
    """They end with a line, and never within a key that takes several, so each can be masked alone."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
        if data.rfind(b"-----BEGIN ", start, end) > data.rfind(b"-----END ", start, end):
            end = data.find(b"\n", end + _BLOCK_BYTES) + 1 or len(data)
        yield data[start:end]
        start = end


def joined(conversation: Conversation, read: Callable[[str], bytes]) -> dict[str, bytes]:
    return {name: b"".join(map(read, pieces)) for name, pieces in conversation.files.items()}


def program_of(model: ModelSettings) -> str | None:
    return digest_of("\0".join(model.command)) if model.command else None


def can_take(conversation: Conversation, name: str, model: ModelSettings) -> bool:
    """Another program would ignore the state, and have only a follow-up for its prompt."""
    is_same_program = conversation.model == name or conversation.program == program_of(model)
    return conversation.runtime == model.runtime and is_same_program
