"""The cluster's status, draining, and usage."""

from datetime import date, datetime

from lorafleet._resource import AnyClient, Resource, operation, settle
from lorafleet.types import ClusterStatus, UsageReport

Time = datetime | date | int | float | str


def time_text(time: Time | None) -> str | None:
    if isinstance(time, datetime):
        time = time.timestamp()
    if isinstance(time, float):
        time = int(time)
    return None if time is None else str(time)


class Cluster(Resource[AnyClient]):
    """For an operator, if the server has keys."""

    @operation
    async def status(self) -> ClusterStatus:
        return ClusterStatus.model_validate(await self._get("/cluster"))

    @operation
    async def drain(self, replica: str) -> None:
        """Returns once the replica's requests have moved to others. It takes no more until `undrain`."""
        await self._post("drain", replica=replica)

    @operation
    async def undrain(self, replica: str) -> None:
        await self._post("drain", replica=replica, undo=True)

    @operation
    async def lift_quarantine(self, adapter: str | None = None) -> None:
        """Ends the quarantines of one adapter, or all of them."""
        await self._post("lift", adapter=adapter)

    async def _post(self, action: str, **body: object) -> None:
        await settle(self._client.post(f"/cluster/{action}", cast_to=object, body=body))


class Usage(Resource[AnyClient]):
    @operation
    async def get(
        self,
        *,
        start: Time | None = None,
        end: Time | None = None,
        adapter: str | None = None,
        by_version: bool = False,
    ) -> UsageReport:
        """Tokens by hour, tenant and adapter, from all pages. A number is Unix time, and a date is in UTC."""
        query = {
            "start": time_text(start),
            "end": time_text(end),
            "adapter": adapter,
            "by_version": by_version or None,
        }
        page = await self._get("/usage", **query)
        rows = page["data"]
        while page.get("next_page"):
            page = await self._get("/usage", **query, page=page["next_page"])
            rows += page["data"]
        return UsageReport.model_validate({"data": rows, "total": page["total"]})
