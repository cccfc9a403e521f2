"""The parts of the running node that the HTTP side uses."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from densa.settings import Settings
from densa_node.admin.accounts import Accounts
from densa_node.admin.monitor import Monitor
from densa_node.retraining.jobs import TrainingJobs
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder
from densa_node.workflow.delivery_threads import DeliveryThreads
from densa_node.workflow.intake import Intake
from densa_node.workflow.queue import WorkQueue


@dataclass(frozen=True)
class Services:
    token: str
    device_uid: str
    data: DataFolder
    accounts: Accounts
    intake: Intake
    queue: WorkQueue
    deliveries: DeliveryThreads
    models: Models
    training: TrainingJobs
    monitor: Monitor

    @property
    def settings(self) -> Settings:
        return self.data.settings


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


TheNode = Annotated[Services, Depends(_services)]
