"""The processes that run the job: a local pool, or Celery workers."""
