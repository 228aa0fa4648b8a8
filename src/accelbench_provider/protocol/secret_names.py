"""Decides which variables hold a secret, from their names and the shape of their values."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

# Anything shorter would match all over a log that holds no secret.
MIN_SECRET_LENGTH = 4
# An inherited value is only guessed to be secret, so a short one like `test` is not masked.
MIN_INHERITED_LENGTH = 6


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A word that marks a secret wherever it stands. Some end a longer one, as in PGPASSWORD.
_MARK = re.compile(
    r"\w*(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(API|ACCESS|SECRET|PRIVATE)KEY)"
    r"|SECRETS|CREDENTIALS?|CREDS|WEBHOOK|AUTHORIZATION|PASSCODE|(SSH|DB|PG|SQL|SMTP)PASS"
)
# Words that mark one only at the end of a name.
_FINAL_MARKS = _words("KEY KEYS PASS PW PWD PAT AUTH JWT BEARER COOKIE DSN")
_ORDINARY_NAMES = _words("PWD GOOGLE_APPLICATION_CREDENTIALS")
_MARKING_PAIRS = {
    *((kind, "KEY") for kind in _words("API ACCESS SECRET PRIVATE AUTH")),
    *((kind, "TOKENS") for kind in _words("API ACCESS AUTH")),
}
# Before a mark, these give it another meaning.
_OTHER_MEANINGS = {
    "TOKEN": _words(
        "BOS EOS EOT PAD UNK SEP CLS MASK STOP START END FIRST NEXT LAST NEW PER MAX MIN NUM "
        "SPECIAL IMAGE INTER SINGLE MULTI"
    ),
    "KEY": _words(
        "CACHE SORT PARTITION PRIMARY PUBLIC GPG METRIC LABEL TEXT INPUT OUTPUT TARGET DATA "
        "DATASET CONFIG MODEL IMAGE PROMPT GROUP INDEX OBJECT S3 RESULT STATE DICT RUN HOST KMS"
    ),
    "PASS": _words(
        "FORWARD BACKWARD FIRST SECOND SINGLE ONE TWO MULTI CUSTOM GRAD DUMP FUSION OPT LLVM "
        "COMPILER WARMUP NUM"
    ),
}
# After a mark, these say that the variable is about a secret, or about a model's tokens.
_DESCRIPTIONS = _words(
    "FILE PATH DIR FOLDER NAME ID IDS ARN ENDPOINT URL URI HOST REGION TYPE MODE FORMAT HEADER "
    "PROVIDER BACKEND HELPER SOURCE MANAGER COUNT LIMIT LENGTH LEN SIZE BUDGET TTL TIMEOUT "
    "DISPATCHER STRATEGY METHOD POLICY PATTERN LEVEL"
)
_SWITCH = re.compile(r"(?i)|0|1|true|false|yes|no|on|off|none|null|auto|enabled|disabled")
_NUMBER = re.compile(r"-?\d{1,9}(\.\d+)?")
# A file's path. It has a dot or a usual first folder, which tells it from base64.
_PATH = re.compile(
    r"/[\w/-]*\.[\w./-]+"
    r"|(~|\.\.?|\{\w+\}|/(home|root|Users|etc|run|var|tmp|mnt|opt|usr|work(space)?))/[\w./-]+"
)
# A URL's login. Excludes a port before a query, and the container before the `@` of Azure's URLs.
_LOGIN = re.compile(r"(?<!abfss)(?<!wasbs)://([^\s/:@?#]*)(?::(?!\d+\?)([^\s/]+))?@")
# A user name this long, with no password after it, is a token.
_MIN_TOKEN_LENGTH = 20
# A shorter value in a query, as in `?key=model.pt`, is taken for a name.
_QUERY = re.compile(r"[?&]([\w-]+)=([^&#\s]{16,})")
_SECRET_IN_QUERY = re.compile(r"(?i)key|sig|(.*-)?signature")
_SECRET_FIELD = re.compile(
    r"(?:(?i:\b(?:password|AccountKey|SharedAccessKey|api[_-]?key)=)|\b(?:Bearer|Basic) (?=\S{16}))"
    r"""([^\s;,&"']+)"""
)
# Token prefixes of Hugging Face, GitHub, GitLab, Slack, OpenAI and its like, NVIDIA and Google.
_ISSUED_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf|gh[pousr])_[A-Za-z0-9]{30,}"
    r"|(?:github_pat_|glpat-|xox[abp]-|sk-|nvapi-|AIza|ya29\.)[\w-]{20,})"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's name marks it as secret, and its value is no switch or path."""
    return bool(marks_of(name, value))


def marks_of(name: str, value: str) -> list[str]:
    """List the words that mark a name as secret, each with those after it: `TOKEN_GITHUB`."""
    words = re.findall(r"[A-Z][A-Z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    words = [word if word == "S3" else word.rstrip("0123456789") for word in words]
    if _SWITCH.fullmatch(value.strip()) or _PATH.fullmatch(value):
        return []
    if name.upper() in _ORDINARY_NAMES:
        return []
    if words in (["KEY"], ["KEYS"]) and not is_random(value):
        # A bare `KEY` is as likely to be a dictionary's key.
        return []
    marks = []
    for index, word in enumerate(words):
        before, after = words[index - 1] if index else "", words[index + 1 :]
        if (before, word) in _MARKING_PAIRS:
            word = before + word
        elif not (_MARK.fullmatch(word) or (word in _FINAL_MARKS and not after)):
            continue
        if before in _OTHER_MEANINGS.get("KEY" if word == "KEYS" else word, ()):
            continue
        is_about_one = after and (_DESCRIPTIONS.intersection(after) or _NUMBER.fullmatch(value))
        # Whoever has a webhook's URL can post to it.
        if not is_about_one or [word, *after] == ["WEBHOOK", "URL"]:
            marks.append("_".join([word, *after]))
    return marks


def is_random(value: str) -> bool:
    """Whether a value has a long run of letters and digits mixed, as a generated key has."""
    runs = re.findall(r"[A-Za-z0-9]{12,}", value)
    return any(not (run.isalpha() or run.isdigit()) for run in runs)


def tokens_in(value: str) -> list[str]:
    """List the tokens in some text that start with a known issuer's prefix."""
    # A name such as `sk-learn-logistic-regression` has no capitals.
    return [token for token in _ISSUED_TOKEN.findall(value) if re.search(r"[A-Z]", token)]


def credentials_in(value: str) -> list[str]:
    """List the passwords, tokens and signatures in a value's URLs, as written and decoded."""
    found = [
        word or user
        for user, word in _LOGIN.findall(value)
        # `airflow:airflow` hides nothing, and masking it would rename whatever has that word.
        if word != user and (word or len(user) >= _MIN_TOKEN_LENGTH)
    ]
    for name, word in _QUERY.findall(value) if "://" in value else ():
        if _SECRET_IN_QUERY.fullmatch(name) or is_secret(name, word):
            found.append(word)
    return [*found, *map(unquote, found)]


def secret_fields(value: str) -> list[str]:
    """List the secret fields of JSON, a connection string or an Authorization header."""
    found: list[str] = _SECRET_FIELD.findall(value)

    def collect(fields: dict[str, object]) -> None:
        texts = {k: v for k, v in fields.items() if isinstance(v, str)}
        logins = {texts.get(key) for key in ("login", "user", "username")}
        found.extend(v for k, v in texts.items() if is_secret(k, v) and v not in logins)

    with contextlib.suppress(ValueError, RecursionError):
        json.loads(value, object_hook=collect)
    return found


def inherited_secrets(variables: Mapping[str, str]) -> list[str]:
    """List the values to mask in an environment whose secrets nobody has declared."""
    found = [value for name, value in variables.items() if is_secret(name, value)]
    for value in variables.values():
        found += [*credentials_in(value), *secret_fields(value), *tokens_in(value)]
    return [value for value in dict.fromkeys(found) if len(value.strip()) >= MIN_INHERITED_LENGTH]
