"""As much of Iceberg's REST catalog as a publish needs, on loopback, over a SQL catalog. It can be made to hang."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from types import SimpleNamespace
from urllib.parse import urlsplit
from zlib import crc32

from pyarrow.fs import AwsStandardS3RetryStrategy
from pyiceberg.catalog.rest import CreateTableRequest, TableResponse
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.table import CommitTableRequest


class Server(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.catalog = SqlCatalog("rest", uri=f"sqlite:///{folder}/rest.db", warehouse=f"file://{folder}/lake")
        self.catalog.create_namespace("finance")
        self.closing = Event()
        self.stages, self.headers = True, {}
        self.gives_etags, self.statuses = False, []
        # Given the method, the path, and a function that does the work. Returns a status and a body, or None to hang.
        self.handle = lambda method, path, work: work()

    def work(self, method, path, body):
        try:
            return 200, self._answer(method, path.split("/")[2:], body)
        except NotImplementedError:
            return failure(400)
        except NoSuchTableError:
            return failure(404)
        except (CommitFailedException, TableAlreadyExistsError):
            return failure(409)

    def _answer(self, method, parts, body):
        match method, parts:
            case _, ["config"]:
                return {"defaults": {}, "overrides": {}}
            case _, ["namespaces"]:
                return {"namespaces": self.catalog.list_namespaces()}
            case _, ["namespaces", space]:
                return {"namespace": [space]}
            case "GET", ["namespaces", space, "tables"]:
                return {"identifiers": [{"namespace": [space], "name": n} for _, n in self.catalog.list_tables(space)]}
            case "POST", ["namespaces", space, "tables"]:
                asked = CreateTableRequest.model_validate({"location": None, **json.loads(body)})
                if not asked.stage_create:
                    table = self.catalog.create_table(
                        (space, asked.name), asked.table_schema, properties=asked.properties
                    )
                    return TableResponse(metadata=table.metadata, metadata_location=table.metadata_location)
                if not self.stages:
                    raise NotImplementedError
                staged = self.catalog.create_table_transaction((space, asked.name), asked.table_schema)
                return TableResponse(metadata=staged._table.metadata)
            case "POST", ["namespaces", space, "tables", name]:
                asked = CommitTableRequest.model_validate_json(body)
                table = SimpleNamespace(name=lambda: (space, name))
                return self.catalog.commit_table(table, asked.requirements, asked.updates)
            case "DELETE", ["namespaces", space, "tables", name]:
                return self.catalog.drop_table((space, name)) or {}
            case _, ["namespaces", space, "tables", name]:
                table = self.catalog.load_table((space, name))
                return TableResponse(metadata=table.metadata, metadata_location=table.metadata_location)
        return {}


def failure(status):
    return status, {"error": {"message": "no", "type": "Failure", "code": status}}


class Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path).path
        answer = self.server.handle(self.command, path, lambda: self.server.work(self.command, path, body))
        if answer is None:
            self.server.closing.wait()
            return
        status, content = answer
        text = (json.dumps(content) if isinstance(content, dict) else content.model_dump_json()).encode()
        etag = f'"{crc32(text)}"' if self.server.gives_etags and status == 200 else None
        if etag and etag == self.headers.get("If-None-Match"):
            status, text = 304, b""
        self.server.statuses.append(status)
        with suppress(OSError):
            self.send_response(status)
            if etag:
                self.send_header("ETag", etag)
            self.send_header("Content-Length", str(len(text)))
            for name, value in self.server.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text)

    do_GET = do_POST = do_HEAD = do_PUT = do_DELETE = _serve

    def log_message(self, *arguments):
        pass


@contextmanager
def rest_catalog(folder):
    with Server(folder) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class NoRetries(AwsStandardS3RetryStrategy):
    def __init__(self):
        super().__init__(max_attempts=1)
