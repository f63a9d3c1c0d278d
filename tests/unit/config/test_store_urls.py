import pytest

from okstra_workers.config.store_urls import checked_store_url, folder_of, without_keys


@pytest.mark.parametrize(
    "written",
    ["/srv/my store", " file:///srv/my store/ ", "file:///srv/my%20store", "file://localhost/srv/my store"],
)
def test_a_folder_is_the_same_however_it_is_written(written):
    assert checked_store_url(written) == "file:///srv/my%20store"
    assert str(folder_of(checked_store_url(written))) == "/srv/my store"


@pytest.mark.parametrize(
    ("written", "remedy"),
    [
        ("file://srv/store", "whole path"),
        ("store", "s3://bucket/prefix or file://"),
        ("file:///srv/#1", "%23"),
        ("https://s3.example.com/bucket", "endpoint=URL"),
        ("s3://127.0.0.1:8333/bucket", "endpoint=URL"),
        ("s3://", "name a bucket"),
        ("s3://id:hunter/2@bucket", "%2F"),
        ("s3://hunter@bucket", "ID:SECRET"),
        ("s3://bucket?secret=hunter", "only the options"),
        ("s3://bucket?endpoint=store:8333", "http://"),
    ],
)
def test_a_wrong_address_is_refused_without_being_repeated(written, remedy):
    with pytest.raises(ValueError, match=remedy) as refusal:
        checked_store_url(written)
    assert "hunter" not in str(refusal.value)


def test_keys_are_never_shown():
    assert (
        without_keys(checked_store_url("s3://id:hun%2Fter@bucket/a?region=eu")) == "s3://bucket/a?region=eu"
    )
