"""The coordinator: it gives the rules what they read, and the ledger what they decide. No Celery."""
