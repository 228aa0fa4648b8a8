"""Recognises files that hold keys or credentials, so that they are not sent to a machine."""

from __future__ import annotations

import re
from pathlib import Path

# A key is a few kilobytes. A larger file is judged by its name alone.
MAX_KEY_BYTES = 64 * 1024

_FOLDERS = re.compile(r"\.env.*|\.(ssh|aws|azure|gnupg|kube|gsutil|secrets?)")
_SETTINGS = r"(\.(json|ya?ml|toml|ini|cfg|conf|csv|txt|db))?"
_FILES = re.compile(
    r".*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|tfstate|kubeconfig)"
    r"|id_(rsa|dsa|ecdsa|ed25519)[\w-]*(\.bak|\.old)?"
    r"|[._]netrc|\.(pypirc|npmrc|pgpass|htpasswd|boto|s3cfg|dockercfg|my\.cnf|vault-token)"
    r"|kubeconfig|kaggle\.json|(client_secret|service[_-]?account).*\.json"
    rf"|(.*[._-])?(credentials?|creds|secrets?|(api|access|private)[_-]?keys?){_SETTINGS}"
    r"|\.?((hf|gh|github|api|auth|access)[_-])?token(\.json|\.txt)?"
)
_PATHS = re.compile(r"(.*/)?(\.docker/config\.json|\.config/(gcloud|gh)/.*)")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File-")
_KEY_IN_JSON = re.compile(rb'"(private_key|refresh_token|client_secret|SecretAccessKey)"\s*:\s*"\S')


def holds_credentials(folder: Path, name: Path) -> bool:
    """Whether a file looks like a credential, by its name or, if small, its content."""
    lower = Path(name.as_posix().lower())
    is_named = _FILES.fullmatch(lower.name) or _PATHS.fullmatch(lower.as_posix())
    if is_named or any(map(_FOLDERS.fullmatch, lower.parts)):
        return True
    path = folder / name
    # A link is packed as a link, without its target.
    if path.is_symlink() or path.stat().st_size > MAX_KEY_BYTES:
        return False
    content = path.read_bytes().lstrip()
    is_json = content.startswith(b"{") and lower.suffix != ".ipynb"
    return bool(_PRIVATE_KEY.match(content) or (is_json and _KEY_IN_JSON.search(content)))
