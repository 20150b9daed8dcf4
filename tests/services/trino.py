"""A throw-away Trino on loopback, whose catalog `lake` shares Iceberg tables with PyIceberg through PostgreSQL."""

import hashlib
import os
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import trino
from pyiceberg.catalog.sql import SqlCatalog

from tests.services.dagster_dev import free_port
from tests.services.postgres import USER, postgres_server

HOME = Path(__file__).parents[2] / ".tools" / "trino" / "opt" / "trino-server"
JAVA = [
    *("java", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true"),
    *("-Dfile.encoding=UTF-8", "-Duser.timezone=UTC", "-Djava.net.preferIPv4Stack=true"),
    *("-Dcom.amazonaws.sdk.disableEc2Metadata=true", "-Daws.disableEc2Metadata=true"),
]


@dataclass(frozen=True)
class Trino:
    port: int
    catalog_uri: str
    warehouse: str
    process: subprocess.Popen | None = None
    # The options that reach it over TLS, with a password.
    secure: dict | None = None

    @property
    def options(self):
        return {"url": f"http://127.0.0.1:{self.port}", "user": "dq", "catalog": "lake"}

    def sql(self, statement):
        with closing(trino.dbapi.connect("127.0.0.1", self.port, user="other", catalog="lake")) as connection:
            return connection.cursor().execute(statement).fetchall()


def _secure(folder):
    certificate, key, salt = folder / "certificate.pem", folder / "key.pem", os.urandom(16)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (folder / "server.pem").write_text(key.read_text() + certificate.read_text())
    hashed = hashlib.pbkdf2_hmac("sha1", b"s3cret", salt, 1000)
    (folder / "passwords").write_text(f"dq:1000:{salt.hex()}:{hashed.hex()}\n")
    return {"url": f"https://127.0.0.1:{free_port()}", "password": "s3cret", "verify": str(certificate)}


def _configure(folder, port, secure_port, postgres_port):
    files = {
        "config.properties": {
            "node.id": "tests",
            "node.environment": "tests",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://127.0.0.1:{port}",
            "web-ui.enabled": "false",
            "plugin.dir": folder / "plugin",
            "query.max-memory-per-node": "1GB",
            "task.concurrency": 2,
            "http-server.https.enabled": "true",
            "http-server.https.port": secure_port,
            "http-server.https.keystore.path": folder / "server.pem",
            "http-server.authentication.type": "PASSWORD",
            "http-server.authentication.allow-insecure-over-http": "true",
            "internal-communication.shared-secret": os.urandom(32).hex(),
        },
        "password-authenticator.properties": {
            "password-authenticator.name": "file",
            "file.password-file": folder / "passwords",
        },
        "catalog/memory.properties": {"connector.name": "memory"},
        "catalog/lake.properties": {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "jdbc",
            "iceberg.jdbc-catalog.catalog-name": "lake",
            "iceberg.jdbc-catalog.driver-class": "org.postgresql.Driver",
            "iceberg.jdbc-catalog.connection-url": f"jdbc:postgresql://127.0.0.1:{postgres_port}/postgres",
            "iceberg.jdbc-catalog.connection-user": USER,
            "iceberg.jdbc-catalog.default-warehouse-dir": f"file://{folder}/warehouse",
        },
    }
    (folder / "etc" / "catalog").mkdir(parents=True)
    for name, properties in files.items():
        (folder / "etc" / name).write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    (folder / "plugin").mkdir()
    for plugin in ("iceberg", "memory", "password-authenticators"):
        (folder / "plugin" / plugin).symlink_to(HOME / "plugin" / plugin)


@contextmanager
def trino_server(folder, optimized=False):
    """DQ_TEST_TRINO, as "PORT CATALOG_URI WAREHOUSE", names one that is running already.

    An optimized one starts more slowly, and scans as fast as in production.
    """
    if running := os.environ.get("DQ_TEST_TRINO"):
        port, *catalog = running.split()
        yield Trino(int(port), *catalog)
        return
    assert HOME.is_dir(), "Trino is not installed; run `make test-services`"
    with postgres_server() as postgres, (folder / "log").open("w") as log:
        port, warehouse = free_port(), f"file://{folder}/warehouse"
        SqlCatalog("lake", uri=postgres.url(), warehouse=warehouse)  # Trino does not create the catalog's tables
        secure = _secure(folder)
        _configure(folder, port, secure["url"].rpartition(":")[2], postgres.port)
        java = [*JAVA, "-Xmx4G"] if optimized else [*JAVA, "-Xmx2G", "-XX:TieredStopAtLevel=1"]
        command = [*java, "-Dconfig=etc/config.properties", "-cp", f"{HOME}/lib/*", "io.trino.server.TrinoServer"]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + 180
                while "SERVER STARTED" not in (output := (folder / "log").read_text()):
                    assert process.poll() is None, output[-4000:]
                    assert time.monotonic() < deadline, output[-4000:]
                    time.sleep(0.3)
                yield Trino(port, postgres.url(), warehouse, process, secure)
            finally:
                process.kill()
