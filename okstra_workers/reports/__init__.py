"""What users read, built from the ledger without changing it."""
