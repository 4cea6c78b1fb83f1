"""Fine-tuning jobs from examples to an adapter, on top of openai's `files` and `fine_tuning`."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from openai import APIConnectionError, APIError, InternalServerError, OpenAIError, RateLimitError
from openai.types.fine_tuning import FineTuningJob
from tqdm.auto import tqdm

from lorafleet._jobs import FIRST_POLL_S, PATIENCE_S, SLOWEST_POLL_S, Lines, open_lines
from lorafleet._resource import AnyClient, Resource, operation, settle

ENDED = ("succeeded", "failed", "cancelled")


class TrainingError(OpenAIError):
    """A fine-tuning job has failed or was cancelled."""

    def __init__(self, job: FineTuningJob) -> None:
        super().__init__(
            f"the job {job.id} has ended as {job.status}" + (f": {job.error.message}" if job.error else "")
        )
        self.job = job


class Training(Resource[AnyClient]):
    """A job is OpenAI's `FineTuningJob`. `client.fine_tuning.jobs` lists and cancels them."""

    @operation
    async def start(
        self,
        name: str,
        examples: Lines,
        *,
        validation: Lines | None = None,
        from_adapter: str | None = None,
        stage: bool = False,
        seed: int | None = None,
        rank: int | None = None,
        alpha: float | None = None,
        targets: Sequence[str] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
    ) -> FineTuningJob:
        """Starts training the next version of `name`, on a file of JSON lines or an iterable of them."""
        settings = {
            "lora_rank": rank,
            "alpha": alpha,
            "targets": targets,
            "n_epochs": epochs,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
        }
        model = from_adapter or (await self._get("/models", limit=1))["data"][0]["id"]
        files: dict[str, str] = {}
        try:
            for field, lines in (("training_file", examples), ("validation_file", validation)):
                if lines is not None:
                    files[field] = await self._upload(lines)
            body = {
                "model": model,
                "suffix": name,
                "activate": not stage,
                "seed": seed,
                "hyperparameters": settings,
            }
            # Trying again after a lost reply would train twice.
            reply: Any = await settle(
                self._client.post(
                    "/fine_tuning/jobs", cast_to=object, body=body | files, options={"max_retries": 0}
                )
            )
            return FineTuningJob.construct(**reply)
        finally:
            # A job keeps its own copy of the examples.
            for file_id in files.values():
                with contextlib.suppress(APIError):
                    await settle(self._client.files.delete(file_id))

    @operation
    async def wait(self, job: FineTuningJob | str, *, progress: bool | None = None) -> FineTuningJob:
        """Returns the job once it has succeeded, or raises TrainingError. It outlasts a server's restart.

        A bar is shown on a terminal and in a notebook, unless `progress` says otherwise.
        """
        job_id = job if isinstance(job, str) else job.id
        answered = time.monotonic()
        pause = FIRST_POLL_S
        losses: dict[str, float] = {}
        with tqdm(desc=job_id, unit="step", disable=None if progress is None else not progress) as bar:
            while True:
                try:
                    state = await self._get(f"/fine_tuning/jobs/{job_id}")
                    events = await self._get(f"/fine_tuning/jobs/{job_id}/events")
                    answered = time.monotonic()
                except (APIConnectionError, InternalServerError, RateLimitError):
                    if time.monotonic() - answered > PATIENCE_S:
                        raise
                else:
                    for event in reversed(events["data"]):
                        losses |= losses_in(event["data"])
                    bar.total = state["total_steps"]
                    bar.set_postfix(losses, refresh=False)
                    bar.update(state["step"] - bar.n)
                    if state["status"] in ENDED:
                        break
                await self._sleep(pause)
                pause = min(2 * pause, SLOWEST_POLL_S)
        ended = FineTuningJob.construct(**state)
        if ended.status != "succeeded":
            raise TrainingError(ended)
        return ended

    async def _upload(self, lines: Lines) -> str:
        with contextlib.ExitStack() as stack:
            name, file = await self._off_loop(lambda: open_lines(lines, stack))
            return (await settle(self._client.files.create(file=(name, file), purpose="fine-tune"))).id


def losses_in(metrics: Mapping[str, float]) -> dict[str, float]:
    names = {"train_loss": "loss", "full_valid_loss": "validation"}
    return {shown: metrics[name] for name, shown in names.items() if name in metrics}
