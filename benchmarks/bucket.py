"""Runs moto's S3 server on loopback, behind a meter that counts what is read and can delay or cut it."""

import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import boto3
import httpx

REGION, KEY_ID, SECRET = "us-east-1", "AKIATESTKEYID0000001", "test-secret-that-must-not-show"
METER = "/_meter"


@dataclass(frozen=True)
class Read:
    method: str
    path: str
    # The Range header, if there is one.
    part: str
    size: int


@dataclass(frozen=True)
class Server:
    url: str

    def client(self) -> Any:
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        return boto3.client("s3", endpoint_url=self.url, region_name=REGION, **keys)

    def keys(self, bucket: str) -> list[str]:
        return [one["Key"] for one in self.client().list_objects_v2(Bucket=bucket).get("Contents", [])]

    def check_keys(self, on: bool) -> None:
        """It knows no key, so while it checks them it refuses all."""
        self._post("/moto-api/reset-auth", "0" if on else "inf")

    def meter(self, *, delay: float = 0, cut_over: int | None = None, ending: str = ".parquet") -> list[Read]:
        """Return the reads of paths with this ending since the last call, and set how the next ones are answered.

        Each request waits `delay` seconds. An answer of more than `cut_over` bytes claims to have only that many.
        """
        reads = self._post(METER, json.dumps({"delay": delay, "cut_over": cut_over})).json()
        return [read for read in starmap(Read, reads) if read.path.endswith(ending)]

    def _post(self, path: str, text: str) -> httpx.Response:
        headers = {"content-type": "text/plain"}
        return httpx.post(self.url + path, content=text, headers=headers, trust_env=False).raise_for_status()

    def options(self, key_id: str = KEY_ID, secret: str = SECRET) -> dict[str, str]:
        return {
            "s3.endpoint": self.url,
            "s3.region": REGION,
            "s3.access-key-id": key_id,
            "s3.secret-access-key": secret,
        }

    def delta_options(self, key_id: str = KEY_ID, secret: str = SECRET) -> dict[str, str]:
        keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret}
        return {"aws_endpoint_url": self.url, "aws_region": REGION, "aws_allow_http": "true", **keys}

    def environment(self) -> dict[str, str]:
        """Return the variables with which AWS's clients find this server, and look no further."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ENDPOINT_URL_S3": self.url, "AWS_REGION": REGION, **keys}


@contextmanager
def running_server() -> Iterator[Server]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(f"http://127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.terminate()


class Meter:
    def __init__(self, app: Callable[..., Any]) -> None:
        self._app = app
        self._settings: dict[str, Any] = {"delay": 0, "cut_over": None}
        self._reads: list[tuple[str, str, str, int]] = []

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        from werkzeug import Request, Response

        request = Request(environ)
        if request.path == METER:
            reads, self._reads, self._settings = self._reads, [], json.loads(request.data)
            return Response(json.dumps(reads))(environ, start_response)
        time.sleep(self._settings["delay"])
        answer = Response.from_app(self._app, environ, buffered=True)
        if request.method in ("GET", "HEAD"):
            path = request.full_path.removesuffix("?")
            if request.method == "GET" and path.endswith(".parquet") and self._settings["cut_over"]:
                answer.set_data(answer.get_data()[: self._settings["cut_over"]])
            self._reads.append((request.method, path, request.headers.get("Range", ""), len(answer.get_data())))
        return answer(environ, start_response)


def serve() -> None:
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, Meter(DomainDispatcherApplication(create_backend_app)), threaded=True)
    print(server.port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve()
