"""The shapes that every other package shares: jobs, settings, receipts, codes and errors."""
