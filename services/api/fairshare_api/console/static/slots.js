// Pictures of slots, coloured by the tenant that holds them.

import { OTHERS, colourOf } from "./colours.js";
import { h } from "./dom.js";
import { counted, duration, number, secondsSince, sum } from "./format.js";
import { quiet } from "./parts.js";
import { address } from "./route.js";

const MOST_NAMED_SLOTS = 64;
const MOST_ROOMY_SLOTS = 200;
const MOST_TILES = 2_000;
const MOSAIC_CELLS = 500;

export const runTime = (slot) => slot.started_at && duration(Math.round(secondsSince(slot.started_at)));

export const busySlots = (worker) => worker.slots.filter((slot) => slot.job_id);

/**
 * The fewer slots there are `onPage`, the larger each is. The keyboard passes them by; a worker's page
 * lists the same links in a table.
 */
export function slotTiles(slots, onPage = slots.length) {
  const named = onPage <= MOST_NAMED_SLOTS;
  const scale = named ? ".named" : onPage <= MOST_ROOMY_SLOTS ? ".roomy" : "";
  const tile = (slot) => {
    const state = { key: slot.number, "data-state": slot.state };
    if (!slot.job_id)
      return h("span.slot", { ...state, title: `${slot.size}, idle` }, named && h("small", slot.size));
    const title = `${slot.tenant}: ${slot.type}, ${slot.state} in ${slot.size} slot ${slot.number}`;
    const props = { ...state, title, tabindex: -1, href: address(`jobs/${slot.job_id}`) };
    const text = named && [h("b", slot.tenant), h("small", `${slot.size} · ${runTime(slot) ?? "starting"}`)];
    return h("a.slot", { ...props, "--colour": colourOf(slot.tenant ?? "") }, text);
  };
  return [
    h(`div.slots${scale}`, slots.slice(0, MOST_TILES).map(tile)),
    slots.length > MOST_TILES && quiet(`and ${number(slots.length - MOST_TILES)} more`),
  ];
}

/** A size's slots in order of holder, from the overview alone. A cell may stand for several. */
export function mosaic(group) {
  const perCell = Math.ceil(group.slots / MOSAIC_CELLS);
  const others = group.slots - group.idle - sum(group.tenants, (holder) => holder.slots);
  const runs = [
    ...group.tenants.map(({ tenant, slots }) => [slots, tenant, colourOf(tenant), `tenants/${tenant}`]),
    [others, "Other tenants", OTHERS, "tenants"],
    [group.idle, "Idle", null, "workers"],
  ];
  const cells = [];
  let passed = 0;
  for (const [slots, name, colour, path] of runs) {
    passed += slots;
    const props = { title: `${name}: ${counted(slots, "slot")}`, href: address(path), tabindex: -1 };
    while (cells.length * perCell < passed) {
      cells.push(h("a.slot", { ...props, "--colour": colour, "data-state": colour ? "running" : "idle" }));
    }
  }
  const scale = perCell > 1 ? `, ${number(perCell)} to a square` : "";
  const key = others > 0 && `; grey is the tenants past the largest ${number(group.tenants.length)}`;
  const caption = h("header", h("b", group.size), quiet(counted(group.slots, "slot"), scale, key));
  return h("div.rack", { key: group.size }, caption, h("div.slots", cells));
}

/** One bar for `total` slots. `holders` is a list of { tenant, slots }, the largest first. */
export function slotBar(holders, busy, total) {
  const largest = holders.slice(0, 12).sort((a, b) => a.tenant.localeCompare(b.tenant));
  const piece = (key, slots, colour) =>
    slots > 0 &&
    h("i", { key, title: `${key}: ${counted(slots, "slot")}`, "--colour": colour, "--part": slots / total });
  return h(
    "div.bar",
    largest.map(({ tenant, slots }) => piece(tenant, slots, colourOf(tenant))),
    piece("Other tenants", busy - sum(largest, (holder) => holder.slots), OTHERS),
  );
}
