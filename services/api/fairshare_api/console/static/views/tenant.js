// One tenant: its standing, its plan, why it waits, and its latest jobs.

import { pauseButton } from "../actions.js";
import { call, orNull } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration, moment, number, percent } from "../format.js";
import { MOST_RANKED, jobCount, loadOverview } from "../overview.js";
import { badge, card, empty, facts, figures, heading, jobLink, link } from "../parts.js";
import { explanation } from "./job.js";
import { jobTable } from "./jobs.js";

export const title = ({ tenant }) => tenant.name;

export async function load({ subject }, signal) {
  const tenant = await call(`admin/tenants/${subject}`, { signal });
  const list = async (query) =>
    (await call("admin/jobs", { query: { tenant: tenant.name, ...query }, signal })).items;
  const [overview, jobs, queued] = await Promise.all([
    loadOverview(signal, MOST_RANKED),
    list({ limit: 15 }),
    list({ state: "queued", limit: 1 }),
  ]);
  // Any job's explanation has its tenant's weight and usage, which the overview has only for the busiest.
  const job = queued[0] ?? jobs[0];
  const why = job && (await call(`jobs/${job.id}/explain`, { tenant: tenant.name, signal }).catch(orNull));
  return { tenant, jobs, why, rank: overview.tenants.find(({ name }) => name === tenant.name) };
}

export function draw({ tenant, jobs, why, rank }) {
  const standing = why ?? rank;
  const all = link("jobs", { tenant: tenant.name }, "All its jobs");
  return [
    heading(tenant.name, tenant.paused && badge("paused"), pauseButton("tenants", tenant)),
    figures(
      ["Share", rank ? percent(rank.share) : NONE, rank && `due ${percent(rank.share_due)}`],
      ["Weight", standing ? number(standing.weight) : NONE, standing && `of ${number(standing.base_weight)}`],
      ["Usage", standing ? duration(standing.usage_cpu_seconds) : NONE],
      [
        "Running",
        jobCount(tenant, "running"),
        standing?.max_running && `of ${number(standing.max_running)} allowed`,
      ],
      ["Queued", jobCount(tenant, "queued")],
    ),
    h(
      "div.columns",
      why?.state === "queued" && card("Why its newest queued job waits", jobLink(why.id), explanation(why)),
      card("Plan", null, plan(tenant)),
    ),
    card("Latest jobs", all, jobs.length ? jobTable(jobs) : empty("No jobs", "It has none on record.")),
  ];
}

function plan(tenant) {
  return facts({
    Tier: tenant.tier,
    Multiplier: number(tenant.multiplier),
    "Most running": tenant.max_running && number(tenant.max_running),
    "Most queued": tenant.max_queued && number(tenant.max_queued),
    "Most CPU in flight": tenant.max_inflight_cpu_seconds && duration(tenant.max_inflight_cpu_seconds),
    Created: moment(tenant.created_at),
  });
}
