"""How runs are shown and followed. It reads receipts and summaries, and never the ledger."""
