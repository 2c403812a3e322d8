// One worker, slot by slot.

import { drainButton } from "../actions.js";
import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration } from "../format.js";
import { badge, card, heading, jobLink, paged, quiet, table, tenantLink, when } from "../parts.js";
import { busySlots, runTime, slotTiles } from "../slots.js";
import { load as loadWorkers, sizesOf } from "./workers.js";

const COLUMNS = [
  ["Slot", "", (slot) => [slot.number, quiet(` ${slot.size}`)]],
  ["Job", "", (slot) => jobLink(slot.job_id)],
  ["State", "extra", (slot) => badge(slot.state)],
  ["Tenant", "", (slot) => slot.tenant && tenantLink(slot.tenant)],
  ["Type", "extra", (slot) => slot.type],
  ["Running for", "number", (slot) => runTime(slot) ?? NONE],
  ["CPU", "number extra", (slot) => duration(slot.cpu_seconds ?? 0)],
];

export const title = (worker) => worker.name;

export async function load(route, signal) {
  const worker = (await loadWorkers(route, signal)).find(({ id }) => String(id) === route.subject);
  if (!worker) throw new ApiError(404, `no worker ${route.subject}`);
  return worker;
}

export function draw(worker, route) {
  const { rows, pager } = paged(busySlots(worker), route);
  const tiles = slotTiles(worker.slots);
  return [
    heading(worker.name, [badge(worker.state), quiet("heard ", when(worker.seen_at))], drainButton(worker)),
    card("Slots", quiet(sizesOf(worker)), h("div.rack", tiles)),
    rows.length > 0 &&
      card(
        "Jobs",
        null,
        table(COLUMNS, rows, (slot) => slot.number),
        pager,
      ),
  ];
}
