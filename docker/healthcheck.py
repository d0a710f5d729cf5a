"""Exits with 0 if the service in this container answers. urllib would obey HTTP_PROXY."""

import os
import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(os.environ["CKPTLENS_PORT"]), timeout=4)
try:
    connection.request("GET", "/healthz")
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"/healthz did not answer: {error}")
sys.exit(0 if status == 200 else f"/healthz answered {status}")
