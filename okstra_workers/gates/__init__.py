"""Gates: commands that must exit 0 on a patched checkout."""
