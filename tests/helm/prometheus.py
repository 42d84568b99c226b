"""A real Prometheus on loopback."""

import json
import re
import subprocess
import urllib.request
from urllib.parse import urlencode, urlsplit

from tests.helm.tools import tool
from tests.support.wait import wait_until


class Prometheus:
    """Scrapes `metrics_url` as the job prod/spanscore."""

    def __init__(self, folder, metrics_url):
        target = {"targets": [urlsplit(metrics_url).netloc], "labels": {"namespace": "prod"}}
        job = {"job_name": "spanscore", "scrape_interval": "1s", "static_configs": [target]}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            "--web.listen-address=127.0.0.1:0",
        ]
        self._log = folder / "prometheus.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([tool("prometheus"), *flags], cwd=folder, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, promql):
        """Each series' labels and value, leaving out NaN, which Grafana draws as nothing."""
        with urllib.request.urlopen(f"{self._url()}/api/v1/query?{urlencode({'query': promql})}") as answer:
            series = json.load(answer)["data"]["result"]
        return [(each["metric"], float(each["value"][1])) for each in series if each["value"][1] != "NaN"]

    def _url(self):
        wait_until(lambda: "Server is ready" in self._log.read_text())
        return "http://" + re.search(r"Listening on.*address=(\S+)", self._log.read_text())[1]
