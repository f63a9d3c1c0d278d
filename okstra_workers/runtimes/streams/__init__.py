"""All that a call prints: recorded as it arrives, stored, and read back as a transcript."""
