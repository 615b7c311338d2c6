"""A real S3 server on loopback, behind a relay that counts what passes and can cut it short."""

import contextlib
import http.client
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3

KEY, SECRET = "AKIAKEYOFTHETESTS000", "secret-of-the-tests-0123456789"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer_with_file(self, content, etag):
        """All of it, or the range that was asked for."""
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        body = content[int(first) : int(last) + 1] if first else content
        self.answer(206 if first else 200, body, {"ETag": f'"{etag}"', "Accept-Ranges": "bytes"})


@contextlib.contextmanager
def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    server.stop = stop
    try:
        yield server
    finally:
        stop()


@contextlib.contextmanager
def s3_server():
    """moto's, as a client that goes straight to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert process.poll() is None
                time.sleep(0.1)
            options = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
            client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **options)
            client.create_bucket(Bucket="robots")
            client.port = port
            with contextlib.closing(client):
                yield client
        finally:
            process.terminate()


def upload(client, path, key):
    """A file or a folder, and its URL."""
    for file in [path] if path.is_file() else filter(lambda own: own.is_file(), path.rglob("*")):
        name = key if file == path else f"{key}/{file.relative_to(path)}"
        client.put_object(Bucket="robots", Key=name, Body=file.read_bytes())
    return f"s3://robots/{key}"


@contextlib.contextmanager
def relay_to(port):
    """Its ``fetched`` lists the sizes of the downloads. It cuts the next ``cuts`` in half, or refuses all."""

    class Relay(Handler):
        def do_GET(self):
            if relay.refuses:  # As S3 does, it repeats the key.
                said = f"<Error><Code>InvalidAccessKeyId</Code><Message>{KEY} {SECRET}</Message></Error>"
                return self.answer(403, said.encode())
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(self.command, self.path, headers=dict(self.headers))
                response = connection.getresponse()
                body = response.read()
            if self.command == "GET" and "list-type" not in self.path:
                relay.fetched.append(len(body))
                if relay.cuts:
                    relay.cuts, body = relay.cuts - 1, body[: len(body) // 2]
            headers = {name: value for name, value in response.getheaders() if name not in ("Server", "Date")}
            return self.answer(response.status, body, headers)

        do_HEAD = do_GET

    with serving(Relay) as relay:
        relay.fetched, relay.cuts, relay.refuses = [], 0, False
        yield relay
