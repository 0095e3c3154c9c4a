"""Calls one replica with exactly the bytes given: no retries, and no tidying of paths."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPMessage
from typing import NamedTuple
from urllib.parse import urlsplit

from hasched.local.loopback import local_authorization

# Neither ever starts a task, so their documents hold still.
IDLE_SERVICE = {"kind": "service", "instances": 0, "command": "true"}
UNPLACEABLE_BATCH = {"kind": "batch", "command": "true", "resources": {"unobtainium": 1}}


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def problem(self, status):
        """Checks that this is a problem document with that status, and returns its detail."""
        assert self.status == status, self.body
        assert self.headers["Content-Type"] == "application/problem+json"
        assert self.json["status"] == status
        assert self.json["title"]
        return self.json["detail"]


class Endpoint:
    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url).netloc

    @property
    def authorization(self):
        return local_authorization(self.url)

    def __call__(self, request, body=None, headers=None):
        """`request` is like "GET /v1/jobs". A body that is not bytes is sent as JSON."""
        method, path = request.split(" ")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, data, self.authorization | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
