// Every worker, with how full it is.

import { drainButton } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { loadOverview } from "../overview.js";
import { badge, empty, field, heading, link, paged, quiet, searchForm, table, when } from "../parts.js";
import { go } from "../route.js";
import { busySlots, slotBar } from "../slots.js";

export const title = () => "Workers";

export async function load(_, signal) {
  // The overview settles the tenants' colours.
  const [{ items }] = await Promise.all([call("admin/workers", { signal }), loadOverview(signal)]);
  return items;
}

export function draw(workers, route) {
  const { name = "" } = route.query;
  const isGone = (worker) => worker.state === "disconnected";
  const matching = workers.filter((worker) => worker.name.toLowerCase().includes(name.toLowerCase()));
  const { rows, pager } = paged(
    matching.sort((a, b) => isGone(a) - isGone(b)),
    route,
  );
  const search = searchForm((query) => go("workers", query), field("Name contains", "name", name));
  const nothing = name ? empty("No such worker", `No name contains “${name}”.`) : noWorkers();
  return [
    heading("Workers", quiet(counted(matching.length, "worker")), search),
    h("section.card", rows.length ? table(COLUMNS, rows, (worker) => worker.id) : nothing, pager),
  ];
}

export function noWorkers() {
  return empty(
    "No worker is connected",
    "Start ",
    h("code", "fairshare-agent"),
    " on a machine with Docker.",
  );
}

export function sizesOf(worker) {
  const sizes = [...Map.groupBy(worker.slots, (slot) => slot.size)];
  return sizes.map(([size, slots]) => `${number(slots.length)} ${size}`).join(", ");
}

const COLUMNS = [
  ["Worker", "wraps", (worker) => link(`workers/${worker.id}`, {}, worker.name)],
  ["State", "", (worker) => badge(worker.state)],
  ["Slots", "extra", sizesOf],
  ["Held by", "prose extra", holdings],
  ["Busy", "number", (worker) => number(busySlots(worker).length)],
  ["Last heard", "number extra", (worker) => when(worker.seen_at)],
  ["", "number", drainButton],
];

function holdings(worker) {
  const busy = busySlots(worker);
  const byTenant = [...Map.groupBy(busy, (slot) => slot.tenant ?? "")];
  const holders = byTenant.map(([tenant, slots]) => ({ tenant, slots: slots.length }));
  return slotBar(
    holders.sort((a, b) => b.slots - a.slots),
    busy.length,
    worker.slots.length,
  );
}
