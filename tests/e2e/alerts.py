"""Has promtool judge the shipped alert rules by what the replicas' /metrics really said."""

import json

from prometheus_client.parser import text_string_to_metric_families

from hasched.local.loopback import ask
from tests.deploy.queries import ALERTS
from tests.deploy.tools import DEPLOY, run, tool

# Longer than the rules look back, so that each scrape is judged alone.
MINUTES_PER_SCRAPE = 5


class AlertTimeline:
    def __init__(self, cluster, alert):
        self._cluster = cluster
        [self._rule] = [rule for rule in ALERTS if rule["alert"] == alert]
        self._scrapes, self._expected = [], []

    def expect(self, *jobs):
        """Scrapes each replica that answers. The alert must then fire for exactly these jobs."""
        samples = {}
        for replica in self._cluster.replicas:
            response = ask("GET", f"{replica.url}/metrics")
            for family in text_string_to_metric_families(response.text if response else ""):
                for sample in family.samples:
                    labels = {**sample.labels, "job": "hasched", "instance": replica.name}
                    pairs = ",".join(f"{name}={json.dumps(v)}" for name, v in labels.items())
                    samples[f"{sample.name}{{{pairs}}}"] = f"{sample.value:f}"
        assert any(series.startswith("hasched_job_") for series in samples), "no leader answered"
        self._scrapes.append(samples)
        self._expected.append(jobs)

    def check(self, folder):
        def values(series):
            each = (scrape.get(series, "stale") for scrape in self._scrapes)
            return " ".join(value for value in each for _ in range(MINUTES_PER_SCRAPE))

        test = {
            "interval": "1m",
            "input_series": [
                {"series": series, "values": values(series)}
                for series in sorted(set().union(*self._scrapes))
            ],
            "alert_rule_test": [
                {
                    "eval_time": f"{number * MINUTES_PER_SCRAPE - 1}m",
                    "alertname": self._rule["alert"],
                    "exp_alerts": list(map(self._alert_for, jobs)),
                }
                for number, jobs in enumerate(self._expected, 1)
            ],
        }
        rules = [str(DEPLOY / "prometheus/alerts.yml")]
        (file := folder / "timeline.json").write_text(
            json.dumps({"rule_files": rules, "tests": [test]})
        )
        run(tool("promtool"), "test", "rules", file)

    def _alert_for(self, job):
        labels = {"job": "hasched", "job_name": job}
        texts = self._rule["annotations"].items()
        return {
            "exp_labels": labels | self._rule["labels"],
            "exp_annotations": {k: t.replace("{{ $labels.job_name }}", job) for k, t in texts},
        }
