"""Workers: the Celery app, its thin tasks, dispatch, heartbeat and sweeper."""
