"""The manual names everything that the service has."""

import re
from pathlib import Path

from ckptlens.service import Settings

DOCS = Path(__file__).parents[2] / "docs"


def test_every_route_and_parameter_is_documented(client):
    rows = (DOCS / "rest.md").read_text().splitlines()
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items() if path.startswith("/api/") else ():
            start = f"| `{method.upper()} {path.removeprefix('/api/v1')}`"
            [row] = [row for row in rows if row.startswith(start)]
            names = {parameter["name"] for parameter in operation.get("parameters", [])}
            assert names <= set(re.findall(r"\w+", row)), row


def test_every_setting_and_metric_is_documented(client):
    text = (DOCS / "deployment.md").read_text()
    metrics = re.findall(r"# TYPE (\w+)(?<!_created) ", client.get("/metrics").text)
    assert len(metrics) > 5
    assert [name for name in [*Settings.model_fields, *metrics] if f"`{name}`" not in text] == []
