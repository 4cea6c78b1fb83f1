"""Classifiers and rerankers. `client.embeddings` is OpenAI's own."""

from collections.abc import Sequence
from typing import Any

from lorafleet._resource import AnyClient, Resource, operation, settle
from lorafleet.types import Classification, RankedDocument


class Scores(Resource[AnyClient]):
    """Without a `model` it is the base. Other keywords go into the request's body."""

    @operation
    async def classify(
        self, /, texts: str | Sequence[str], model: str | None = None, **fields: object
    ) -> list[Classification]:
        reply = await self._post("../classify", input=texts, model=model, **fields)
        return [Classification.model_validate(item) for item in reply["data"]]

    @operation
    async def score(
        self,
        /,
        queries: str | Sequence[str],
        documents: Sequence[str],
        model: str | None = None,
        **fields: object,
    ) -> list[float]:
        """Of one query against each document, or of each query against its own."""
        reply = await self._post("score", queries=queries, documents=documents, model=model, **fields)
        return [float(item["score"]) for item in reply["data"]]

    @operation
    async def rerank(
        self, /, query: str, documents: Sequence[str], model: str | None = None, **fields: object
    ) -> list[RankedDocument]:
        """The best first."""
        reply = await self._post("rerank", query=query, documents=documents, model=model, **fields)
        return [RankedDocument.model_validate(item) for item in reply["results"]]

    async def _post(self, path: str, **body: object) -> Any:
        return await settle(
            self._client.post(str(self._client.base_url.join(path)), cast_to=object, body=body)
        )
