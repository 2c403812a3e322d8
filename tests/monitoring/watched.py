"""Services that serve their metrics, and the queries that read them."""

import json
import re
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fairshare.dev.process import HOST, free_port

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"


def with_metrics(**env):
    return {"FAIRSHARE_METRICS_LISTEN": f"{HOST}:{free_port()}", **env}


def address_of(service):
    return service.env["FAIRSHARE_METRICS_LISTEN"]


def status(service, path):
    try:
        return httpx.get(f"http://{address_of(service)}{path}", trust_env=False).status_code
    except httpx.TransportError:
        return None


def samples(service):
    text = httpx.get(f"http://{address_of(service)}/metrics", trust_env=False, timeout=30).text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(found, name, **labels):
    return sum(s.value for s in found if s.name == name and labels.items() <= s.labels.items())


def alerts():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def dashboard_queries():
    """Each query by its dashboard, panel and letter."""
    return {
        f"{path.stem}/{panel['id']} {panel['title']}/{target['refId']}": target["expr"]
        for path in (ROOT / "deploy/grafana").glob("*.json")
        for panel in json.loads(path.read_text())["panels"]
        for target in panel.get("targets", ())
    }


def metrics_in(text):
    return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"\bfairshare_\w+", text)}
