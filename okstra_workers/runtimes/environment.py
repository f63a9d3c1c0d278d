"""The variables that a model's program may see."""

import os
from pathlib import Path

from okstra_workers.contracts.settings import ModelSettings

_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *(
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
    ),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)


def environment_of(model: ModelSettings, login_variables: tuple[str, ...] = ()) -> dict[str, str]:
    """The allow-list, the variables that hold or locate the CLI's login, then `pass_env` and `env`."""
    names = (*_ALLOWED, *login_variables, *model.pass_env)
    env = {name: os.environ[name] for name in names if name in os.environ}
    env |= model.env
    # A relative entry would find programs in the checkout, which may be a stranger's.
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    env["PATH"] = os.pathsep.join(folder for folder in folders if folder.startswith(os.sep)) or os.defpath
    return env


def anchored(program: str) -> str:
    """A relative path starts from the worker's folder, never from the checkout in which it will run."""
    if os.sep not in program:
        return program
    return str(Path(os.path.expanduser(program)).absolute())  # noqa: PTH111 - pathlib's raises for `~nobody`


def passing_warnings(name: str, model: ModelSettings) -> list[tuple[str, str]]:
    remedy = f"Set it where the worker runs, or remove it from models.{name}.pass_env."
    return [(f"{variable} is not set.", remedy) for variable in model.pass_env if variable not in os.environ]
