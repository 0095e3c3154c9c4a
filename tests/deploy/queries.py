"""Every PromQL expression that the project gives out."""

import json
import re

from tests.deploy.tools import DEPLOY, ROOT, read_yaml

ALERTS = [
    rule
    for group in read_yaml(DEPLOY / "prometheus/alerts.yml")["groups"]
    for rule in group["rules"]
]
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
DOCS = (ROOT / "docs/monitoring.md").read_text()

_GROUPING = re.compile(r"\b(by|on|without|ignoring) \([^)]*\)|\[[^\]]*\]")
_SELECTOR = re.compile(r"\b[a-z_]\w*\b(?!\s*\()(?:\{[^}]*\})?")
_KEYWORDS = {"and", "or", "unless", "bool", "offset"}


def expressions():
    graphed = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    graphed = [e.replace("$job", "hasched").replace("$__rate_interval", "1m") for e in graphed]
    table = DOCS.partition("| To see | Ask |")[2].partition("\n\n")[0]
    documented = re.findall(r"\| `(.+)` \|$", table, re.MULTILINE)
    assert graphed
    assert documented
    return [*(alert["expr"] for alert in ALERTS), *graphed, *documented]


def selectors(expression):
    """Each metric that it reads, with its conditions on labels."""
    bare = re.sub(r"\b(and|or|unless)\b", "+", _GROUPING.sub("", expression))
    return set(_SELECTOR.findall(bare)) - _KEYWORDS
