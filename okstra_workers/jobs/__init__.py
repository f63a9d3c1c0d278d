"""Reading a job: its file, items, templates, imports, work orders and the roster."""
