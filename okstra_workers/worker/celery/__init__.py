"""All that knows Celery."""
