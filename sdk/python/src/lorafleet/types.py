"""What the server replies, where `openai.types` has no class for it. Unknown fields are kept."""

from datetime import datetime
from typing import Any

from openai import BaseModel


class AdapterVersion(BaseModel):
    version: int
    digest: str
    created: int
    source: str
    bytes: int
    ranks: list[int]
    targets: list[str]
    vocab_size: int
    own_tokenizer: bool
    task: str = "generate"
    """Or "classify", or "embed"."""
    runs_alone: str | None = None
    """Why it can be neither stacked nor given a strength."""
    warnings: list[str] = []
    resident: list[str] | None = None
    """The replicas that have it in their pools. Only an operator is told."""
    error: str | None = None
    """Why it is not served."""
    served: bool = False
    """It has been active or the canary."""
    replaced: int | None = None
    """The version that was active before it."""
    note: str | None = None
    labels: dict[str, str] = {}


class Adapter(AdapterVersion):
    """A name. It shows the version that the call made or named, else the active one, else the newest."""

    name: str
    tenant: str | None = None
    """None for one that all tenants share."""
    active_version: int | None
    canary_version: int | None
    canary_share: float
    disabled: bool
    versions: list[AdapterVersion]
    """Oldest first."""
    added: list[str] = []
    """After an upload, each NAME@VERSION that it made."""

    @property
    def pinned(self) -> str:
        """NAME@VERSION: as a request's `model`, it runs the version shown, active or not."""
        return f"{self.name}@{self.version}"


class Change(BaseModel):
    """A row of the log of changes."""

    id: int
    created: int
    tenant: str | None
    adapter: str
    by: str
    """The key's name, or else its role."""
    change: str


class LineResponse(BaseModel):
    status_code: int
    body: dict[str, Any]


class LineError(BaseModel):
    code: str | int | None = None
    message: str
    line: int | None = None


class Result(BaseModel):
    """What became of one line of a job."""

    custom_id: str | None
    """None if the line could not be read."""
    response: LineResponse | None = None
    error: LineError | None = None

    @property
    def text(self) -> str | None:
        """The first choice's; None if the line failed, or its route writes no text."""
        if self.error or not self.response or "choices" not in self.response.body:
            return None
        choice = self.response.body["choices"][0]
        text: str | None = choice["message"]["content"] if "message" in choice else choice["text"]
        return text


class Replica(BaseModel):
    id: str
    state: str
    """`ready` while it serves; also `draining` and `drained`."""
    device: str
    dtype: str
    tp: int = 1
    running: int
    waiting: int
    total_pages: int
    free_pages: int
    kv_pages: int
    adapter_pages: int
    resident_adapters: int
    merge: str | None = None
    merge_error: str | None = None


class Quarantined(BaseModel):
    """What one tenant may not use for now, because it crashed a worker."""

    tenant: str | None
    digest: str | None
    adapters: list[str]
    scope: str
    """Either one "request" is barred, or all for the "adapter"."""
    seconds_left: int


class ClusterStatus(BaseModel):
    scheduler_connected: bool
    replicas: list[Replica]
    unplaced: int
    max_adapters: int
    desired_replicas: int = 0
    job_lines: int = 0
    failovers: int = 0
    lost_replicas: int = 0
    quarantined: list[Quarantined] = []


class UsageCounts(BaseModel):
    requests: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    total_tokens: int


class UsageRow(UsageCounts):
    hour: datetime
    tenant: str | None
    adapter: str | None
    """None for the base. A stack's names lie between commas."""
    versions: str | None = None
    """With `by_version`: the same, with NAME@VERSION for each name."""


class UsageReport(BaseModel):
    data: list[UsageRow]
    total: UsageCounts


class Classification(BaseModel):
    label: str
    probs: list[float]


class RankedDocument(BaseModel):
    index: int
    """Among those that were given."""
    relevance_score: float
