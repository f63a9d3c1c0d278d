"""What a worker tells the fleet about its forges."""

from okstra_workers.model.base import Document


class Offer(Document):
    """Where a forge's token may be used, and for whom. It holds no secret."""

    url: str
    repos: list[str]
    tenants: list[str]
    ssh_hosts: list[str] = []
