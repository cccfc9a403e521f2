"""What stands behind `densa.assess`: the job of the command, on processes that stay warm."""

import atexit
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset
from pydicom.config import disable_value_validation

from densa import PathName, Source
from densa.errors import DensaError
from densa.grading.assessment import Assessment
from densa.model_card import find_model, model_ref
from densa.settings import Settings, load_settings
from densa_worker.assess import Assessor
from densa_worker.inputs import gathered
from densa_worker.runtime.pool import Pool


class _WarmPool:
    """Starting a pool takes seconds, so the last one is kept. Callers take turns at it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._pool: Pool | None = None
        self._options: object = None
        self._turn = threading.Lock()

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.close()

    @contextmanager
    def borrowed(self, settings: Settings) -> Iterator[Pool]:
        options = settings.device, settings.workers, settings.job_seconds
        with self._turn:
            if not self._pool or options != self._options:
                self.close()
                self._pool, self._options = Pool(*options), options
            try:
                yield self._pool
            except BaseException:  # an interrupted call may have left jobs running
                self.close()
                raise


_warm = _WarmPool()
atexit.register(_warm.close)
os.register_at_fork(after_in_child=_warm.forget)  # two processes must not share its pipes


def assess(
    sources: Source | Iterable[Source],
    model: PathName | None,
    device: str | None,
    config: PathName | None,
) -> list[Assessment]:
    settings = load_settings(
        Path(config) if config else None, model=model and os.fspath(model), device=device
    )
    chosen = model_ref(find_model(settings.model))
    if isinstance(sources, str | os.PathLike | Dataset):
        sources = [sources]
    skipped: dict[str, str] = {}
    with (
        _warm.borrowed(settings) as pool,
        disable_value_validation(),
        gathered(map(_checked, sources), settings) as inputs,
    ):
        results = Assessor(pool, chosen, settings).assess(inputs, skipped.__setitem__)
        assessments = [result.assessment for result in results]
    for name, reason in skipped.items():
        warnings.warn(f"skipped {name}: {reason}", stacklevel=3)
    return assessments


def _checked(source: Source) -> Path | Dataset:
    if isinstance(source, Dataset):
        return source
    if not os.path.exists(source):  # noqa: PTH110, as an empty name would be this folder to Path
        raise DensaError(f"there is no file or folder {os.fspath(source)!r}")
    return Path(source)
