"""What we write on a forge. Every word that is not our own passes through `inert`."""

from okstra_workers.views.pull_request.answers import answer
from okstra_workers.views.pull_request.bodies import body, updated_body
from okstra_workers.views.pull_request.markers import is_ours, keys_in, marked
from okstra_workers.views.pull_request.titles import branch_name, commit_message, title

__all__ = [
    "answer",
    "body",
    "branch_name",
    "commit_message",
    "is_ours",
    "keys_in",
    "marked",
    "title",
    "updated_body",
]
