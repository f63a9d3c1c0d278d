"""Experimental: other tools' files, read as jobs. Only the fields that the documentation maps are known."""
