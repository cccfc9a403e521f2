"""Parameters that the API's routes and the console's pages share."""

from typing import Annotated

from fastapi import Path, Query

from densa_node.admin.search import Cohort, Search

Id = Annotated[int, Path(ge=1, lt=2**63)]
OptionalId = Annotated[int | None, Query(ge=1, lt=2**63)]
Wanted = Annotated[Search, Query()]
WantedCohort = Annotated[Cohort, Query()]
