"""Recognises files that exist to hold a secret.

A repository's pin is a digest of what these rules leave, so a new rule belongs in withholding.py.
"""

import re

from okstra_workers.workspace.patterns import Patterns

HEAD_BYTES = 32 * 1024
"""How much of a file's start `holds_secret` is given."""

_GLOBS = """
    .env .env.* .env-* .env_* *.env .envrc .flaskenv .dev.vars
    id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx
    .netrc _netrc .git-credentials .pypirc .pgpass .my.cnf .htpasswd .s3cfg .boto .dockercfg .vault-token
    credentials.json .credentials.json credentials.toml credentials.yml credentials.yaml
    secrets.json secrets.toml secrets.yml secrets.yaml client_secret*.json oauth_creds.json
    application_default_credentials.json master.key kubeconfig *.tfstate *.tfstate.backup
    **/.ssh/** **/.gnupg/** **/.aws/credentials **/.aws/sso/** **/.docker/config.json **/.kube/config
    **/.cargo/credentials **/.gem/credentials **/.codex/auth.json **/opencode/auth.json **/gh/hosts.yml
"""
_NAMES = Patterns(_GLOBS.split())
_TEMPLATE = re.compile(
    r"[._-](example|sample|template|tmpl|dist)(\.env)?\Z|\A(example|sample|template)\.env\Z"
)
_KEY_HEADER = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_KEY_AT_START = re.compile(rb"\s*" + _KEY_HEADER)
_URL_WITH_PASSWORD = rb"://[^/\s:@]*:[^/\s@]+@"
_BY_ENDING = {
    (".pem", ".key", ".crt", ".asc"): re.compile(_KEY_HEADER),
    (".json",): re.compile(rb'"private_key"\s*:\s*"' + _KEY_HEADER),
    (".npmrc", ".yarnrc", ".yarnrc.yml"): re.compile(
        rb"""(?i)(_auth|authToken|authIdent|_password)"?\s*[=:]\s*["']?[^\s$"']"""
    ),
    (".gitmodules", ".gitconfig", ".lfsconfig", "pip.conf"): re.compile(
        _URL_WITH_PASSWORD + rb"|https?://[^/\s@]{20,}@"
    ),
}
_ENDINGS = tuple(ending for endings in _BY_ENDING for ending in endings)


def is_secret_name(path: str) -> bool:
    lower = path.lower()
    return bool(_NAMES.decide(lower, False)) and not _TEMPLATE.search(lower.rpartition("/")[2])


def holds_secret(path: str, head: bytes) -> bool:
    lower = path.lower()
    return bool(_KEY_AT_START.match(head)) or (
        lower.endswith(_ENDINGS)
        and any(lower.endswith(endings) and secret.search(head) for endings, secret in _BY_ENDING.items())
    )
