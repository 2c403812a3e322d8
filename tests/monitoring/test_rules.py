import re
import subprocess

import yaml

from fairshare_reaper.metrics import survey
from tests.monitoring.watched import ROOT, RULES, alerts, dashboard_queries
from tests.support.requirements import require_program

CASES = RULES.with_name("rules.test.yml")


def promtool(*arguments):
    done = subprocess.run([require_program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration():
    promtool("check", "config", RULES.with_name("prometheus.yml"))


def test_every_alert_is_seen_firing_and_quiet():
    promtool("test", "rules", CASES)
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(name, fires) for name in alerts() for fires in (True, False)}


def test_every_alert_links_to_its_runbook_entry():
    headings = re.findall(r"(?m)^### (\w+)$", (ROOT / "docs/runbook.md").read_text())
    links = {name: rule["annotations"]["runbook"] for name, rule in alerts().items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in headings}


async def test_what_every_reaper_reports_is_read_through_max(database):
    async with database.connection() as connection:
        shared = "|".join(family.name for family in await survey(connection))
    queries = [*dashboard_queries().values(), *(rule["expr"] for rule in alerts().values())]
    through_max = rf"max(?: by \([^)]*\) )?\((?:avg_over_time\()?(?:{shared})\b"
    assert any(re.search(through_max, query) for query in queries)
    assert [query for query in queries if re.search(rf"(?:{shared})\b", re.sub(through_max, "", query))] == []
