// The API's overview, and the table of tenants that is drawn from it.

import { pauseButton } from "./actions.js";
import { call } from "./api.js";
import { assignColours, colourOf } from "./colours.js";
import { h } from "./dom.js";
import { NONE, duration, number, percent } from "./format.js";
import { badge, link, quiet, table, tenantLink } from "./parts.js";
import { applyPauses } from "./pauses.js";

/** The most tenants that the API ranks. */
export const MOST_RANKED = 1_000;

export async function loadOverview(signal, limit = 30) {
  const overview = await call("admin/overview", { query: { limit }, signal });
  assignColours(overview.tenants);
  applyPauses(overview.tenants);
  return overview;
}

/** A tenant that the overview does not rank has no share, weight or usage. `head` may make a heading a link. */
export function tenantTable(tenants, head = (name) => name) {
  const widest = Math.max(0.0001, ...tenants.flatMap((tenant) => [tenant.share ?? 0, tenant.share_due ?? 0]));
  const ranked = (cell) => (tenant) => (tenant.weight === undefined ? quiet(NONE) : cell(tenant));
  const columns = [
    [head("Tenant"), "", (tenant) => tenantLink(tenant.name)],
    ["Tier", "extra", (tenant) => tenant.tier],
    [head("Share"), "wide", ranked((tenant) => shareMeter(tenant, widest))],
    [
      head("Weight"),
      "number extra",
      ranked((t) => [number(t.weight), quiet(` of ${number(t.base_weight)}`)]),
    ],
    [head("Usage"), "number extra", ranked((tenant) => duration(tenant.usage_cpu_seconds))],
    [head("Running"), "number", (tenant) => jobCount(tenant, "running")],
    [head("Queued"), "number", (tenant) => jobCount(tenant, "queued")],
    ["Status", "status extra", status],
    ["", "number extra", (tenant) => pauseButton("tenants", tenant)],
  ];
  return table(columns, tenants, (tenant) => tenant.name);
}

export function jobCount(tenant, state) {
  return tenant[state] ? link("jobs", { tenant: tenant.name, state }, number(tenant[state])) : quiet("0");
}

function status({ name, paused, queued, running, max_running: limit }) {
  if (paused) return badge("paused");
  if (!queued) return quiet(running ? "nothing waits" : "idle");
  if (limit && running >= limit) return `at its limit of ${number(limit)}`;
  return ["waiting · ", link(`tenants/${name}`, {}, "why?")];
}

function shareMeter({ name, share, share_due: due }, widest) {
  const sizes = { "--colour": colourOf(name), "--part": share / widest, "--due": due / widest };
  return h(
    "div.share",
    { title: `Holds ${percent(share)} of the busy slots, and is due ${percent(due)}` },
    h("div.meter", sizes, h("i")),
    h("span", percent(share)),
    quiet(`due ${percent(due)}`),
  );
}
