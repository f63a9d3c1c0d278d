from unittest import mock

import pytest
import redis

from okstra_workers.worker.celery.internals import ChordBackend


@pytest.mark.parametrize("error", [redis.OutOfMemoryError, redis.ConnectionError, redis.TimeoutError])
def test_a_vote_that_cannot_be_counted_is_left_to_the_sweeper(error, caplog):
    backend = mock.Mock(**{"mark_as_done.side_effect": error})
    ChordBackend(backend).mark_as_done("vote", "completed")
    assert "the sweeper will adjudicate" in caplog.text
