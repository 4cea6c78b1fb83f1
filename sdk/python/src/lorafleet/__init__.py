"""The client of lorafleet: OpenAI's, with adapters, stacks, jobs, training, usage and cluster status."""

from lorafleet._client import AsyncClient, Client
from lorafleet._jobs import JobError
from lorafleet._requests import line, stack
from lorafleet._training import TrainingError
from lorafleet.types import Adapter, AdapterVersion, Change, ClusterStatus, Replica, Result, UsageReport

__version__ = "0.1.0"
__all__ = [
    "Adapter",
    "AdapterVersion",
    "AsyncClient",
    "Change",
    "Client",
    "ClusterStatus",
    "JobError",
    "Replica",
    "Result",
    "TrainingError",
    "UsageReport",
    "line",
    "stack",
]
