"""What is stored and shown: jobs, steps, receipts and codes. Data alone."""
