"""Stands in for gcloud and twine, on a project that is a JSON file.

It refuses what they refuse of a script that is run twice: creating what exists, reading what does
not, and updating Composer with no change.
"""

import json
import os
import re
import sys
from pathlib import Path

VERBS = ("create", "describe", "update", "enable", "add-iam-policy-binding", "cp", "rsync")
DEFAULT_ACCOUNT = "123-compute@developer.gserviceaccount.com"
BUILD_ACCOUNT = "123@cloudbuild.gserviceaccount.com"
TOKEN = "the-token"


def gcloud(state, words, flags):
    if words == ["auth", "print-access-token"]:
        return TOKEN
    if words == ["builds", "get-default-service-account"]:
        return f"projects/123/serviceAccounts/{BUILD_ACCOUNT}"
    if words == ["compute", "project-info", "describe"]:
        return DEFAULT_ACCOUNT
    at = next(index for index, word in enumerate(words) if word in VERBS)
    group, verb, names = " ".join(words[:at]), words[at], words[at + 1 :]
    if verb == "enable" or group == "beta services identity":
        return state.update({f"api {name}": {} for name in names})
    if verb == "cp":
        return state.update({names[1]: {"text": sys.stdin.read()}})
    if verb == "rsync":
        files = (path for path in Path(names[0]).iterdir() if path.is_file())
        return state.update({f"{names[1]}/{f.name}": {"text": f.read_text()} for f in files})
    (name,) = names
    key = " ".join(filter(None, (group, name.partition("@")[0], flags.pop("region", ""))))
    if verb == "create":
        if key in state:
            sys.exit(f"ALREADY_EXISTS: {key}")
        state[key] = created(group, flags)
        if group == "compute networks":
            regions = ("us-central1", "us-east5", "us-west1")
            state.update({f"{group} subnets {name} {region}": {} for region in regions})
        return None
    if verb == "add-iam-policy-binding":
        if key not in state and group != "projects" and name != DEFAULT_ACCOUNT:
            sys.exit(f"NOT_FOUND: {key}")
        member = flags["member"].removeprefix("serviceAccount:")
        return state.update({f"grant {member} {flags['role']} {name}": {}})
    if key not in state:
        sys.exit(f"NOT_FOUND: {key}")
    if verb == "describe":
        value = state[key].get(re.sub(r".*[(.]|\)", "", flags.get("format", "")), "")
        value = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
        return ";".join(value) if isinstance(value, list) else value
    before = json.dumps(state[key])
    update(state, state[key], flags)
    if json.dumps(state[key]) == before:
        sys.exit("INVALID_ARGUMENT: No change in configuration.")
    return None


def created(group, flags):
    if group == "iam roles":
        return {"includedPermissions": flags["permissions"].split(",")}
    if group != "composer environments":
        return flags
    return flags | {
        "imageVersion": flags["image-version"],
        "airflowConfigOverrides": pairs(flags["airflow-configs"]),
        "pypiPackages": {},
        "dagGcsPrefix": "gs://composer/dags",
    }


def update(state, resource, flags):
    if "permissions" in flags:
        resource["includedPermissions"] = flags["permissions"].split(",")
    if "enable-private-ip-google-access" in flags:
        resource["privateIpGoogleAccess"] = "True"
    if "update-airflow-configs" in flags:
        resource["airflowConfigOverrides"] |= pairs(flags["update-airflow-configs"])
    for requirement in flags.get("update-pypi-package", "").split():
        name, version = re.fullmatch(r"(\w+)(.*)", requirement).groups()
        sources = {f"artifacts versions {version[2:]}", "gs://composer/config/pip/pip.conf"}
        if name == "accelbench" and not sources <= state.keys():
            sys.exit(f"No matching distribution found for {requirement}")
        resource["pypiPackages"][name] = version


def pairs(text):
    return dict(pair.split("=", 1) for pair in text.split(","))


def twine(state, wheel):
    key = f"artifacts versions {wheel.name.split('-')[1]}"
    if key in state or not wheel.is_file() or os.environ["TWINE_PASSWORD"] != TOKEN:
        sys.exit("400 Bad Request")
    state[key] = {}


def main(program, *arguments):
    file = Path(os.environ["STAND_IN_PROJECT"])
    state = json.loads(file.read_text())
    if (failing := os.environ.get("STAND_IN_FAILS")) and failing in " ".join(arguments):
        sys.exit("UNAVAILABLE")
    if program == "twine":
        twine(state, Path(arguments[-1]))
    else:
        flags = {}
        for key, _, value in (a[2:].partition("=") for a in arguments if a.startswith("--")):
            flags[key] = f"{flags[key]} {value}" if key in flags else value
        assert {"project", "quiet"} <= flags.keys(), arguments
        print(gcloud(state, [a for a in arguments if not a.startswith("--")], flags) or "")
    file.write_text(json.dumps(state))


if __name__ == "__main__":
    main(*sys.argv[1:])
