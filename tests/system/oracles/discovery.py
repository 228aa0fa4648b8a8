"""Checks a request and its reply against Google's discovery document for the API."""

import functools
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import googleapiclient
from google.protobuf import json_format

from accelbench_provider.auth.google import GoogleAccess
from tests.system.oracles.traffic import with_enum_names

DOCUMENTS = Path(googleapiclient.__file__).parent / "discovery_cache" / "documents"

# The APIs whose clients write enums as numbers, which the documents do not give.
PROTO_PACKAGES = {
    "tpu": "google.cloud.tpu.v2",
    "container": "google.container.v1",
    "cloudbuild": "google.devtools.cloudbuild.v1",
}
TYPES = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)"
FORMATS = {
    "int64": r"-?\d{1,19}",
    "uint64": r"\d{1,20}",
    "byte": r"[\w+/-]*={0,2}",
    "date-time": _TIME,
    "google-datetime": _TIME,
    "google-duration": r"-?\d+(\.\d{1,9})?s",
}


def problems(exchange):
    """Each way in which the exchange departs from the document."""
    service, request, response = exchange
    document = _document(service, request.path)
    method = document and _method(document, request)
    if not method:
        return [f"{service} has no method {request.verb} {request.path}"]
    check = _Check(document, method, request)
    found = [*check.request(), *check.reply(response)]
    return [f"{method['id']}: {problem}" for problem in found]


def _document(service, path):
    """The one for the host that a real run would call, in the version that the path names."""
    root = GoogleAccess(None).endpoint(service)
    version = re.search(r"/(v\d\w*)/", path)
    document = version and _load(urlsplit(root).hostname.partition(".")[0], version[1])
    return document if document and document["rootUrl"] == f"{root}/" else None


@functools.cache
def _load(api, version):
    file = DOCUMENTS / f"{api}.{version}.json"
    return json.loads(file.read_text()) if file.exists() else None


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _methods(child)


def _method(document, request):
    # The chunks of a resumable upload are PUT to the path at which a POST began it.
    verb = "POST" if _is_chunk(request) else request.verb
    for method in _methods(document):
        if method["httpMethod"] != verb:
            continue
        paths = [f"/{document['servicePath']}{method['path']}"]
        if method.get("useMediaDownloadService"):
            paths.append(f"/download{paths[0]}")
        if request.query("uploadType") or _is_chunk(request):
            paths = [p["path"] for p in method.get("mediaUpload", {}).get("protocols", {}).values()]
        if any(_matches(path, method["parameters"], request.path) for path in paths):
            return method
    return None


def _is_chunk(request):
    return request.verb == "PUT" and bool(request.query("upload_id"))


def _matches(template, parameters, path):
    def group(found):
        return f"(?P<{found[2]}>{'[^:]+' if found[1] else '[^/]+'})"

    match = re.fullmatch(re.sub(r"\{(\+?)(\w+)\}", group, template), path)
    return match and all(
        re.fullmatch(parameters[name].get("pattern", ".+"), unquote(value))
        for name, value in match.groupdict().items()
    )


class _Check:
    def __init__(self, document, method, request):
        self._document, self._method, self._request = document, method, request

    def request(self):
        yield from self._query()
        body, kind = self._request.body, self._request.query("uploadType")
        if _is_chunk(self._request) or kind == "media":
            return
        if kind == "multipart":
            # The resource is the first part.
            body = body.split(b"\r\n\r\n")[1].partition(b"\r\n--")[0]
        yield from self._body(body, "request")

    def reply(self, response):
        is_media = self._request.query("alt") == "media"
        is_unfinished = self._request.query("uploadType") == "resumable" and (
            not _is_chunk(self._request)
        )
        if response.status >= 400:
            yield from _error(response)
        elif not (is_media or is_unfinished or response.status == 308):
            yield from self._body(response.body, "response")

    def _query(self):
        own = {k: v for k, v in self._method["parameters"].items() if v["location"] == "query"}
        known = self._document["parameters"] | own
        given = [name for name, _ in self._request.parameters]
        for name, text in self._request.parameters:
            if name == "$alt":
                name, text = "alt", text.removesuffix(";enum-encoding=int")
            if name == "upload_id" or ((name, text) == ("alt", "media") and self._has_media()):
                continue
            if name not in known:
                yield f"there is no parameter {name}"
                continue
            if given.count(name) > 1 and not known[name].get("repeated"):
                yield f"the parameter {name} cannot be repeated"
            yield from self._value(_typed(text, known[name]), known[name], f"request?{name}")
        for name, parameter in own.items():
            if parameter.get("required") and name not in given:
                yield f"the parameter {name} is missing"

    def _has_media(self):
        return self._method.get("supportsMediaDownload")

    def _body(self, data, side):
        if side not in self._method:
            if data:
                yield f"the {side} should have no body"
            return
        try:
            value = self._parsed(data or b"{}", self._method[side]["$ref"])
        except (ValueError, json_format.ParseError) as error:
            yield f"the {side} cannot be read: {error}"
        else:
            yield from self._value(value, self._method[side], side)

    def _parsed(self, data, schema):
        if "enum-encoding=int" not in self._request.query("$alt"):
            return json.loads(data)
        is_shared = schema == "Operation" and self._document["name"] != "container"
        package = "google.longrunning" if is_shared else PROTO_PACKAGES[self._document["name"]]
        return with_enum_names(data, f"{package}.{schema}")

    def _value(self, value, schema, where):
        schema = self._document["schemas"].get(schema.get("$ref"), schema)
        kind = schema["type"]
        if kind == "any" or value is None:
            return
        if type(value) not in TYPES[kind]:
            yield f"{where} is {value!r}, and not of the type {kind}"
        elif kind == "object":
            yield from self._object(value, schema, where)
        elif kind == "array":
            for item in value:
                yield from self._value(item, schema["items"], f"{where}[]")
        elif value not in schema.get("enum", [value]):
            yield f"{where} is {value!r}, and not one of {schema['enum']}"
        elif kind == "string" and not re.fullmatch(
            FORMATS.get(schema.get("format"), schema.get("pattern", "(?s).*")), value
        ):
            yield f"{where} is {value!r}, which is malformed"

    def _object(self, value, schema, where):
        if "@type" in value:
            # The documents describe an operation's metadata and result, but few error details.
            schema = self._document["schemas"].get(value["@type"].rpartition(".")[2], schema)
        fields, is_request = schema.get("properties", {}), where.startswith("request")
        for name, item in value.items():
            field = fields.get(name) or schema.get("additionalProperties")
            if name == "@type":
                continue
            if field is None:
                yield f"{where} has no field {name}"
            elif is_request and (field.get("readOnly") or field.get("deprecated")):
                yield f"{where}.{name} is deprecated, or for replies only"
            else:
                yield from self._value(item, field, f"{where}.{name}")
        given = {*value, *(self._method["parameters"] if where == "request" else ())}
        for name, field in fields.items() if is_request else ():
            if name not in given and field.get("description", "").startswith("Required."):
                yield f"{where}.{name} is missing"


def _typed(text, parameter):
    if parameter["type"] == "boolean":
        return {"true": True, "false": False}.get(text.lower(), text)
    return int(text) if parameter["type"] == "integer" and re.fullmatch(r"-?\d+", text) else text


def _error(response):
    """The documents leave errors out. All of Google's JSON APIs share this much of a shape."""
    error = json.loads(response.body).get("error", {})
    if error.get("code") != response.status or not error.get("message"):
        yield f"the error {response.body!r} lacks its status or a message"
