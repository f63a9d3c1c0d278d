"""One adapter for each kind of CLI: build its command line, and read what it prints."""
