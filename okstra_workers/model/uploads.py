"""What a client and the API say to each other while a folder's snapshot is sent."""

from typing import Annotated

from pydantic import Field

from okstra_workers.model.base import Document
from okstra_workers.model.delivery import Target
from okstra_workers.model.fields import Digest, Text

CHUNK_BYTES = 2**20
MOST_ASKED = 2000

_Commit = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]


class OpenUpload(Document):
    upload_id: str
    max_workspace_mb: float
    """The server's limit, which the snapshot must keep."""


class Digests(Document):
    digests: list[Digest] = Field(max_length=MOST_ASKED)


class SentSnapshot(Document):
    """All of a workspace's pin that a remote caller has a say in."""

    chunks: list[Digest] = Field(min_length=1)
    extra_chunks: list[Digest] = []
    commit: _Commit | None = None
    base: _Commit | None = None
    projects: list[Text] = []
    notices: list[str] = []
    target: Target | None = None


class SentJob(Document):
    job: str = Field(description="As for `POST /v1/runs`. The snapshot replaces its `workspace.digest`.")
    snapshot: SentSnapshot
