"""Short ways to write, submit and read batch jobs over plain HTTP."""

import json

from tests.harness.archives import files_of, tar_of
from tests.harness.client import BASE, wait_for

COMPLETIONS = "/v1/completions"
ENDED = {"completed", "failed", "cancelled", "expired"}


def body(model=BASE, **fields):
    """By default, two greedy tokens with their log-probabilities."""
    defaults = {"prompt": [5, 9], "max_tokens": 2, "temperature": 0, "ignore_eos": True, "logprobs": 0}
    return {"model": model, "return_token_ids": True} | defaults | fields


def line(custom_id, model=BASE, **fields):
    return {"custom_id": str(custom_id), "method": "POST", "url": COMPLETIONS, "body": body(model, **fields)}


def jsonl(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def upload(server, content, **options):
    return server.http.post(
        "/v1/files", data={"purpose": "batch"}, files={"file": ("in.jsonl", content)}, **options
    )


def create(server, file, **fields):
    return server.http.post("/v1/batches", json={"input_file_id": file, "endpoint": COMPLETIONS} | fields)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def submit(server, lines, **fields):
    content = lines if isinstance(lines, bytes) else jsonl(lines)
    return ok(create(server, ok(upload(server, content))["id"], **fields))


def show(server, batch):
    return ok(server.http.get(f"/v1/batches/{batch['id']}"))


def wait_until(server, batch, condition):
    return wait_for(lambda: condition(now := show(server, batch)) and now, f"a change in {batch['id']}")


def next_change(server, batch):
    return wait_until(server, batch, lambda now: now != batch)


def wait_for_lines(server, batch, count):
    """It waits for as long as lines keep ending."""
    batch = show(server, batch)
    while batch["request_counts"]["completed"] < count:
        batch = next_change(server, batch)
    return batch


def finish(server, batch):
    """The ended batch, its output and its errors. It waits for as long as lines keep ending."""
    while batch["status"] not in ENDED:
        batch = next_change(server, batch)
    files = [batch["output_file_id"], batch["error_file_id"]]
    texts = [
        server.http.get(f"/v1/files/{file}/content").raise_for_status().text if file else "" for file in files
    ]
    output, errors = ([json.loads(row) for row in text.splitlines()] for text in texts)
    counts = {"total": len(output) + len(errors), "completed": len(output), "failed": len(errors)}
    assert batch["request_counts"] == counts
    return batch, output, errors


def ids(results):
    return [result["custom_id"] for result in results]


def logprobs(reply):
    """Of a completion, or of a result that holds one."""
    (choice,) = (reply["response"]["body"] if "response" in reply else reply)["choices"]
    return choice["logprobs"]["token_logprobs"]


def interactive(server, model=BASE, **fields):
    return ok(server.http.post(COMPLETIONS, json=body(model, **fields)))


def scaled(folder, alpha):
    """An archive of the adapter at another scale, which gives other results."""
    files = files_of(folder)
    config = json.loads(files["adapter_config.json"]) | {"lora_alpha": alpha}
    return tar_of(files | {"adapter_config.json": json.dumps(config).encode()})
