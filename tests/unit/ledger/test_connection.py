"""The options in a server's URL."""

import ssl

import pytest

from okstra_workers.ledger.connection import connect, tls_options
from okstra_workers.model.errors import InvalidInput


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://localhost/0?ssl_ca_certs=ca.crt", "rediss://"),
        ("rediss://localhost/0?ssl_cert_reqs=yes", "required, optional or none"),
        ("sentinel://localhost/0?master=fleet", "master_name"),
    ],
)
def test_an_option_that_would_not_apply_is_refused(url, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        connect(url)


def test_celerys_spelling_of_an_option_is_understood():
    unchecked = {"ssl_cert_reqs": ssl.CERT_NONE, "ssl_check_hostname": False}
    assert tls_options("rediss://localhost/0?ssl_cert_reqs=CERT_NONE") == unchecked
