"""Settings, reading them, and keeping their secrets out of what is stored or shown."""
