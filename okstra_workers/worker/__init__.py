"""A worker performs steps, applies the rules, sends heartbeats and sweeps. Only `celery/` knows Celery."""
