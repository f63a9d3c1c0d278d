"""Auditing a test's ledger."""

from contextlib import closing

from okstra_workers.diagnostics.audit import audit_of
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import StoreChoice


def audited(url, run_id=None, store_url=None):
    ledger = Ledger(url, StoreChoice(store_url))
    with closing(ledger.database):
        return audit_of(ledger, run_id)


def breaches(url, store_url=None):
    return [
        f"audit: {finding.rule} in {sighting.run_id or 'the ledger'}: {sighting.message}"
        for finding in audited(url, store_url=store_url).breaches
        for sighting in finding.sightings
    ]
