// The front page: who holds the slots, and who waits.

import { call } from "../api.js";
import { h } from "../dom.js";
import { faultCard } from "../faults.js";
import { byName, counted, number, percent, secondsSince, sum } from "../format.js";
import { historyChart, record } from "../history.js";
import { loadOverview, tenantTable } from "../overview.js";
import { badge, card, empty, figures, link, quiet, when } from "../parts.js";
import { busySlots, mosaic, slotBar, slotTiles } from "../slots.js";
import { noWorkers } from "./workers.js";

/** Past this, listing every slot every few seconds would cost the API too much. */
const MOST_LISTED_SLOTS = 500;
const SHOWN_TENANTS = 12;
const NOTABLY_OLD_SECONDS = 5;

const slotCount = (overview) => sum(overview.groups, (group) => group.slots);

export const title = ({ overview }) =>
  `${number(overview.running)} running, ${number(overview.queued)} queued`;

export async function load(_, signal) {
  const overview = await loadOverview(signal, 100);
  const workers =
    slotCount(overview) <= MOST_LISTED_SLOTS ? (await call("admin/workers", { signal })).items : null;
  record(overview);
  return { overview, workers: workers?.filter((worker) => worker.state !== "disconnected") };
}

export function draw({ overview, workers }) {
  const groups = overview.groups.filter((group) => group.slots);
  const age = secondsSince(overview.at) > NOTABLY_OLD_SECONDS && quiet("as of ", when(overview.at));
  return [
    h("h1.unseen", "Pool"),
    summary(overview),
    faultCard(overview.faults),
    h(
      "div.columns",
      card("Slots", age || link("workers", {}, "Workers"), workers ? racks(workers) : groups.map(mosaic)),
      card("Slots held over time", null, historyChart(), h("div.sizes", groups.map(sizeLine))),
    ),
    busiest(overview),
  ];
}

function summary(overview) {
  const slots = slotCount(overview);
  const idle = overview.groups.filter((group) => group.idle);
  const busy = slots - sum(idle, (group) => group.idle);
  return figures(
    ["Busy slots", number(busy), slots ? `of ${number(slots)} · ${percent(busy / slots)}` : ""],
    [
      "Free slots",
      number(slots - busy),
      idle.map((group) => `${number(group.idle)} ${group.size}`).join(", "),
    ],
    ["Queued jobs", number(overview.queued), overview.queued && !slots ? "with no slot to run in" : ""],
    ["Tenants with work", number(overview.active_tenants), ""],
  );
}

function racks(workers) {
  if (!workers.length) return noWorkers();
  const onPage = sum(workers, (worker) => worker.slots.length);
  return workers.map((worker) => {
    const caption = h(
      "header",
      link(`workers/${worker.id}`, {}, worker.name),
      worker.state !== "connected" && badge(worker.state),
      quiet(`${number(busySlots(worker).length)} of ${number(worker.slots.length)} busy`),
    );
    const tiles = slotTiles(worker.slots, onPage);
    return h("div.rack", { key: worker.id }, caption, tiles);
  });
}

function sizeLine({ size, slots, idle, tenants, waiting_tenants: waiting }) {
  return h(
    "div",
    { key: size },
    h("b", size),
    slotBar(tenants, slots - idle, slots),
    h("span.number", `${number(slots - idle)} of ${number(slots)}`),
    quiet(waiting ? `${counted(waiting, "tenant")} waiting` : "nobody waiting"),
  );
}

function busiest({ tenants, active_tenants: active }) {
  const all = link(
    "tenants",
    {},
    active > SHOWN_TENANTS ? `${number(active - SHOWN_TENANTS)} more` : "Tenants",
  );
  if (!active)
    return card("Busiest tenants", all, empty("All quiet", "No tenant has a job queued or running."));
  // In order of name, so that a row stays put while its figures change.
  const shown = tenants.slice(0, SHOWN_TENANTS).sort(byName);
  return card("Busiest tenants", all, tenantTable(shown));
}
