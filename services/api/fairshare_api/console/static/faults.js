// What keeps job types from starting, from the API's overview.

import { h } from "./dom.js";
import { counted } from "./format.js";
import { card, link, table, when } from "./parts.js";

const SHOWN_WORKERS = 3;

const COLUMNS = [
  ["Type", "", (fault) => link("jobs", { type: fault.type, state: "queued" }, fault.type)],
  ["Cause", "wraps", (fault) => h("span.problem", fault.cause)],
  ["Where", "extra", where],
  ["Since", "number extra", (fault) => when(fault.since)],
  ["Last seen", "number extra", (fault) => when(fault.seen_at)],
];

/** Nothing, while nothing is broken. */
export function faultCard(faults) {
  const keyOf = (fault) => `${fault.type} ${fault.workers.length > 0}`;
  return faults.length > 0 && card("Jobs that cannot start", null, table(COLUMNS, faults, keyOf));
}

function where({ everywhere, workers, tenants }) {
  if (everywhere) return "everywhere";
  if (!workers.length) return `for ${counted(tenants, "tenant")}`;
  const named = workers.slice(0, SHOWN_WORKERS).map((name) => h("div", link("workers", { name }, name)));
  return [named, workers.length > SHOWN_WORKERS && `and ${workers.length - SHOWN_WORKERS} more`];
}
