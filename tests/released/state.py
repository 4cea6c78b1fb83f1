"""What a server shows of its data folder, and the lines of the fixture's jobs."""

from tests.jobs import batches
from tests.tenants.keys import holder, usage

LINES = [
    batches.line(index, model)
    for index, model in enumerate(["shared@1", "shared@2", "dora", "private", "base"])
]


def catalog_of(operator):
    listing = operator.http.get("/v1/adapters", params={"all": "true"}).raise_for_status()
    return listing.json(object_hook=lambda members: members | {"resident": None})["data"]


def state_of(operator):
    acme = holder(operator, "sk-acme-user")
    files = batches.ok(acme.http.get("/v1/files"))["data"]
    return {
        "catalog": catalog_of(operator),
        "usage": usage(operator, start="2020-01-01", end="2100-01-01")["data"],
        "jobs": [job | {"expires_at": None} for job in batches.ok(acme.http.get("/v1/batches"))["data"]],
        "files": files,
        "contents": [acme.http.get(f"/v1/files/{file['id']}/content").text for file in files],
    }
