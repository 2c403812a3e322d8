// The job types, each of which can be paused.

import { pauseButton } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { faultCard } from "../faults.js";
import { duration, number } from "../format.js";
import { badge, empty, heading, link, paged, quiet, table } from "../parts.js";

const COLUMNS = [
  ["Type", "wraps", (type) => link("jobs", { type: type.name }, type.name)],
  ["State", "", (type) => badge(type.paused ? "paused" : type.broken ? "broken" : "active")],
  ["Image", "prose extra", (type) => h("div.remarks", h("code", { title: type.image }, type.image))],
  ["Size", "extra", (type) => type.size ?? quiet("smallest")],
  ["Tiers", "extra", (type) => type.tiers?.join(", ") ?? quiet("all")],
  ["Timeout", "number extra", (type) => duration(type.timeout_seconds)],
  ["Attempts", "number extra", (type) => number(type.max_attempts)],
  ["", "number", (type) => pauseButton("job-types", type)],
];

export const title = () => "Job types";

export async function load(_, signal) {
  const [{ items }, { faults }] = await Promise.all([
    call("admin/job-types", { signal }),
    call("admin/overview", { query: { limit: 1 }, signal }),
  ]);
  const broken = new Set(faults.filter((fault) => fault.everywhere).map((fault) => fault.type));
  return { items: items.map((type) => ({ ...type, broken: broken.has(type.name) })), faults };
}

export function draw({ items, faults }, route) {
  const { rows, pager } = paged(items, route);
  const nothing = empty("No job types yet", "Define some with ", h("code", "fairshare apply"), ".");
  return [
    heading("Job types"),
    faultCard(faults),
    h("section.card", rows.length ? table(COLUMNS, rows, (type) => type.name) : nothing, pager),
  ];
}
