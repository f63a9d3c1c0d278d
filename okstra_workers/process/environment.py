"""The worker's variables that a program may see."""

import os
from collections.abc import Iterable, Mapping

_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)


def allowed_environment(passed: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The allow-list, the variables named in `passed`, then `given`."""
    env = {name: os.environ[name] for name in (*_ALLOWED, *passed) if name in os.environ} | dict(given)
    # A relative entry would find programs in the checkout, which may be a stranger's.
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    env["PATH"] = os.pathsep.join(folder for folder in folders if folder.startswith(os.sep)) or os.defpath
    return env
