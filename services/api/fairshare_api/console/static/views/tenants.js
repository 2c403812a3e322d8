// The tenants that have work, ranked; or every tenant, by name.

import { call, orNull } from "../api.js";
import { h } from "../dom.js";
import { byName, counted, number } from "../format.js";
import { MOST_RANKED, loadOverview, tenantTable } from "../overview.js";
import { PAGE_ROWS, empty, field, heading, link, paged, quiet, searchForm } from "../parts.js";
import { address, go } from "../route.js";

const ORDERS = new Map([
  ["Tenant", "name"],
  ["Share", "share"],
  ["Weight", "weight"],
  ["Usage", "usage_cpu_seconds"],
  ["Running", "running"],
  ["Queued", "queued"],
]);

export const title = () => "Tenants";

export async function load({ query }, signal) {
  const listsAll = query.all || query.name;
  const [overview, page] = await Promise.all([
    loadOverview(signal, MOST_RANKED),
    listsAll && loadByName(query, signal),
  ]);
  return { overview, page };
}

/** The list starts after its cursor, so the tenant of exactly that name needs a call of its own. */
async function loadByName({ name = "", after }, signal) {
  const [exact, page] = await Promise.all([
    name && !after && call(`admin/tenants/${encodeURIComponent(name)}`, { signal }).catch(orNull),
    call("admin/tenants", { query: { cursor: after || name, limit: PAGE_ROWS }, signal }).catch(orNull),
  ]);
  const tenants = [exact, ...(page?.items ?? [])].filter((tenant) => tenant?.name?.startsWith(name));
  return { tenants, next: page?.next_cursor?.startsWith(name) && page.next_cursor };
}

export function draw({ overview, page }, route) {
  const tab = (label, query, current) =>
    h("a", { href: address("tenants", query), "aria-current": current }, label);
  const tabs = h("div.tabs", tab("With work", {}, !page), tab("All", { all: 1 }, Boolean(page)));
  const name = field("Name begins with", "name", route.query.name);
  return [
    heading(
      "Tenants",
      tabs,
      searchForm((query) => go("tenants", { ...query, all: 1 }), name),
    ),
    h("section.card", page ? named(page, overview, route.query) : ranked(overview, route)),
  ];
}

function ranked({ tenants, active_tenants: active }, route) {
  if (!active)
    return empty("All quiet", "No tenant has work. ", link("tenants", { all: 1 }, "See all tenants"));
  const sort = [...ORDERS.values()].includes(route.query.sort) ? route.query.sort : "running";
  const order = sort === "name" ? byName : (a, b) => b[sort] - a[sort];
  const { rows, pager } = paged(tenants.toSorted(order), route);
  const head = (name) => {
    const by = ORDERS.get(name);
    return h("a.sort", { href: address("tenants", { sort: by }), "aria-current": by === sort }, name);
  };
  const cut = `These are the ${number(tenants.length)} busiest of ${counted(active, "tenant")} with work.`;
  return [tenantTable(rows, head), pager, active > tenants.length && h("p.note", quiet(cut))];
}

function named({ tenants, next }, overview, { name, after }) {
  if (!tenants.length && name) return empty("No such tenant", `No name begins with “${name}”. Case matters.`);
  if (!tenants.length) return empty("No tenants yet", "Define some with ", h("code", "fairshare apply"), ".");
  const standing = new Map(overview.tenants.map((tenant) => [tenant.name, tenant]));
  // The list is the fresher, but only the overview knows a limit that comes from the tier.
  const withStanding = ({ max_running, ...tenant }) => ({
    max_running,
    ...standing.get(tenant.name),
    ...tenant,
  });
  const turn = (label, cursor) => link("tenants", { all: 1, name, after: cursor }, label);
  return [
    tenantTable(tenants.map(withStanding)),
    (after || next) && h("footer", after && turn("First"), next && turn("Next", next)),
  ];
}
