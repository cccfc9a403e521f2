"""The app for Celery's own tools, as in `celery -A densa_worker inspect ping`.

It takes its settings from `DENSA_CONFIG` and the `DENSA_*` variables, or else its broker from `-b`.
"""

import os

from densa.settings import load_settings
from densa_worker.runtime.celery_worker import worker_app

_settings = load_settings()
if not _settings.broker:
    _settings = load_settings(broker=os.environ.get("CELERY_BROKER_URL"))
app = worker_app(_settings)
