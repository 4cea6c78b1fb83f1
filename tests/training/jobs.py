"""Short ways to start and follow fine-tuning jobs over plain HTTP."""

from tests.harness.adapters import WEIGHTS_FILE
from tests.harness.client import BASE, wait_for
from tests.jobs.batches import jsonl, ok

JOBS = "/v1/fine_tuning/jobs"


def chat(*turns):
    return {
        "messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    }


CHATS = [chat(f"Ask {number}", f"Café {number}, every step") for number in range(6)]


def upload(server, lines):
    content = lines if isinstance(lines, bytes) else jsonl(lines)
    return ok(server.http.post("/v1/files", data={"purpose": "fine-tune"}, files={"file": content}))["id"]


def create(server, lines=CHATS, fields=None, **settings):
    body = {"model": BASE, "training_file": upload(server, lines), "seed": 3, "hyperparameters": settings}
    return server.http.post(JOBS, json=body | (fields or {}))


def show(server, job):
    """A gateway that has no scheduler changes nothing."""
    reply = server.http.get(f"{JOBS}/{job['id']}")
    return job if reply.status_code == 503 else ok(reply)


def follow(server, job, condition):
    """It waits for as long as the job keeps changing."""
    while not condition(job):
        job = wait_for(lambda old=job: (now := show(server, old)) != old and now, f"a change in {job['id']}")
    return job


def finish(server, job):
    return follow(server, job, lambda now: now["finished_at"])


def train(server, *arguments, **settings):
    job = finish(server, ok(create(server, *arguments, **settings)))
    assert job["status"] == "succeeded", job["error"]
    return job


def steps(server, job):
    events = ok(server.http.get(f"{JOBS}/{job['id']}/events", params={"limit": 1000}))["data"]
    return [event["data"] for event in reversed(events)]


def weights(server, job):
    reply = server.http.get(f"/v1/downloads/{job['fine_tuned_model']}", params={"file": WEIGHTS_FILE})
    return reply.raise_for_status().content
