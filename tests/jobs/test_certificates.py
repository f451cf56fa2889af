"""A queue behind TLS with a private certificate, as a sidecar on this machine serves it."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bridge import Client, QueueError
from tests.support.processes import require


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(202)
        self.end_headers()
        self.wfile.write(b'{"job_id": "a", "status": "ready", "outcome": "created", "status_url": "/a"}')


@pytest.fixture
def url(tmp_path):
    create = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=queue"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([require("openssl"), *create.split(), *address], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_client_trusts_the_certificate_only_with_ssl_cert_file(url, tmp_path, monkeypatch):
    with Client(url, patience=0) as client, pytest.raises(QueueError, match=r"cannot reach.*SSL_CERT_FILE"):
        client.submit("report")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with Client(url, patience=0) as client:
        assert client.submit("report").job_id == "a"
