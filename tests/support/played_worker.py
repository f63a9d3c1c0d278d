"""A worker that a test plays by hand against the real scripts."""

from okstra_workers.config.loading import load_settings
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Progress, Report, Saved
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checkpoints import Checkpoint, Conversation
from okstra_workers.service.runs import setup_of
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.heartbeats import Heartbeats
from okstra_workers.worker.perform import _ItemStarter
from tests.support.adverts import advert_of

LEASE_MS = 600_000
HANDOFF = "Done.\nLIMITATIONS: none\nSTATUS: COMPLETED"


def saved(claim, patch="", *pieces, sends=None, usage=None):
    """`sends` are those of the patch and the pieces that travel with it. By default all do."""
    ticket, sends = claim.ticket, [patch, *pieces] if sends is None else sends
    files = {"log": list(map(digest_of, pieces))}
    talk = Conversation(runtime="command", files=files, folder="/", step=ticket.step) if pieces else None
    checkpoint = Checkpoint(
        attempt=ticket.attempt,
        step=ticket.step,
        patch=digest_of(patch) if patch else None,
        conversation=talk and digest_of(talk.model_dump_json()),
    )
    return Saved(
        checkpoint=checkpoint,
        patch=patch if patch in sends else "",
        conversation=talk,
        pieces=[piece for piece in pieces if piece in sends],
        usage=usage,
    )


class PlayedWorker:
    def __init__(self, fleet):
        self.fleet, self.ledger = fleet, Ledger(fleet.url)
        self.moves, self.grants = self.ledger.moves(""), []
        staff = staff_of(load_settings(fleet.config()))
        self.advert = advert_of(staff, "w", "w", slots=8, lease_ms=LEASE_MS)
        self.coordinator = Coordinator(self.ledger, "", staff, self.grants.extend)
        self.items = _ItemStarter(self.ledger, "")
        self.heart = Heartbeats(self.moves, LEASE_MS)
        self.beat()

    def beat(self, *claims):
        """The attempts that are to stop."""
        calls = [Progress(ticket=claim.ticket) for claim in claims]
        return self.heart.beat(self.advert, calls, draining=False, whole=False).stop

    def sweep(self):
        self.coordinator.follow_up(self.moves.sweep(LEASE_MS))

    def claims(self):
        """Of all that can begin now."""
        self.sweep()
        grants, self.grants[:] = list(self.grants), []
        found = (self.moves.claim(grant.run, grant.attempt, "w", "only") for grant in grants)
        return [claim for claim in found if claim]

    def claim(self):
        (claim,) = self.claims()
        return claim

    def calls(self):
        """The claims of model calls. A batch's items are started on the way."""
        claims = self.claims()
        items = [claim for claim in claims if claim.work.step.stage == "item"]
        for claim in items:
            setup = setup_of(claim.work.state, self.ledger.texts.read)
            self.finish(claim, self.items.start(claim.work, setup, claim.work.step.item).text)
        return [claim for claim in claims if claim not in items] + (self.calls() if items else [])

    def report(self, claim, text=HANDOFF, *, error=None, **fields):
        result = CallResult(text="" if error else text, error_class=error)
        return Report(ticket=claim.ticket, result=result, **fields)

    def finish(self, claim, *text, **fields):
        self.coordinator.follow_up(self.coordinator.commit(self.report(claim, *text, **fields), claim.work))

    def come_back(self):
        """After a silence in which its attempts were reaped."""
        self.moves.leave("w")
        self.beat()

    def close(self):
        self.ledger.database.close()
