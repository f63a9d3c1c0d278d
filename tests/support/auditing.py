"""Auditing a test's ledger."""

from contextlib import closing

from okstra_workers.diagnostics.audit import audit_of
from okstra_workers.ledger.ledger import Ledger


def audited(url, run_id=None):
    ledger = Ledger(url)
    with closing(ledger.database):
        return audit_of(ledger, run_id)


def breaches(url):
    return [
        f"audit: {finding.rule} in {sighting.run_id or 'the ledger'}: {sighting.message}"
        for finding in audited(url).breaches
        for sighting in finding.sightings
    ]
