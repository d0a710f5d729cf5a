"""An S3 server (moto) on loopback, for any test that needs a bucket.

with s3_server() as s3:
    bucket = s3.new_bucket()
    url = s3.put(bucket, "run/model.bin", b"...")  # "s3://bucket-1/run/model.bin"
    registry.mount("models", f"s3://{bucket}", **s3.options)
"""

import sys
import uuid
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from support.http_server import FolderServer, Reply
from support.processes import free_ports, server_process


class S3:
    """Fills buckets without going through ckptlens."""

    def __init__(self, port, key="test", secret="testtest"):
        import botocore.session

        self.endpoint = f"http://127.0.0.1:{port}"
        self.options = {"endpoint_url": self.endpoint, "key": key, "secret": secret}
        """For `storage_options` or `mount`."""
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
        }
        """For a child process that is given plain s3:// URLs."""
        self.client = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=key,
            aws_secret_access_key=secret,
        )

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, data):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)
        return f"s3://{bucket}/{key}"

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def put_folder(self, bucket, folder):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(bucket, path.relative_to(folder).as_posix(), path.read_bytes())


@contextmanager
def s3_server():
    """Takes a few seconds to start, so share it across a module."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with server_process(command, port):
        yield S3(port)


class Gateway(FolderServer):
    """Stands before an S3 server, to log its requests and change its replies."""

    def __init__(self, s3):
        super().__init__(".")
        self.options = {**s3.options, "endpoint_url": self.url}
        self.may_list = True
        """Without ListBucket, S3 also answers 403 for a key that is missing."""
        self._behind = s3.endpoint.removeprefix("http://")

    def route(self, request):
        is_listing = request.method in ("GET", "HEAD") and request.path.strip("/").count("/") == 0
        headers = {k: v for k, v in request.headers.items() if k != "Expect"}
        connection = HTTPConnection(self._behind)
        connection.request(request.method, request.target, request.body, headers)
        answer = connection.getresponse()
        reply = Reply(answer.status, dict(answer.getheaders()), answer.read())
        connection.close()
        if not self.may_list and (is_listing or reply.status == 404):
            return Reply(403, body=b"<Error><Code>AccessDenied</Code></Error>")
        reply.headers.pop("Connection", None)
        return reply
