// Who held the slots in the last minutes, as this page saw it. The server keeps no such record.

import { OTHERS, colourOf, hasOwnColour } from "./colours.js";
import { h } from "./dom.js";
import { byName, duration, sum } from "./format.js";

const SHORTEST_SPAN_MS = 20_000;
const LONGEST_SPAN_MS = 600_000;
/** A longer wait between samples means that the page was not looking, and is drawn as a gap. */
const LONGEST_STEP_MS = 30_000;
const LAST_STEP_MS = 2_000;

let samples = [];

export function record(overview) {
  const at = Date.now();
  const named = overview.tenants.filter(({ name }) => hasOwnColour(name));
  const held = named.sort(byName).map(({ name, running }) => [colourOf(name), running]);
  held.push([OTHERS, overview.running - sum(named, (tenant) => tenant.running)]);
  samples = samples.filter((sample) => sample.at > at - LONGEST_SPAN_MS);
  samples.push({
    at,
    held,
    slots: Math.max(
      sum(overview.groups, (group) => group.slots),
      overview.running,
    ),
  });
}

export function historyChart() {
  const endMs = samples.at(-1).at + LAST_STEP_MS;
  const spanMs = Math.max(endMs - samples[0].at, SHORTEST_SPAN_MS);
  const top = Math.max(1, ...samples.map((sample) => sample.slots));
  const x = (ms) => Math.round(1_000 * (1 - (endMs - ms) / spanMs));
  const y = (slots) => Math.round(1_000 * (1 - slots / top));
  const outlines = new Map();
  for (const [index, { at, held }] of samples.entries()) {
    const next = samples[index + 1]?.at ?? endMs;
    const until = next - at > LONGEST_STEP_MS ? at + LAST_STEP_MS : next;
    let below = 0;
    for (const [colour, count] of held.filter(([, count]) => count > 0)) {
      const block = `M${x(at)} ${y(below)}H${x(until)}V${y(below + count)}H${x(at)}Z`;
      outlines.set(colour, (outlines.get(colour) ?? "") + block);
      below += count;
    }
  }
  const frame = { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", role: "img" };
  const paths = [...outlines].map(([colour, d]) => h("path", { key: colour, d, "--colour": colour }));
  return h(
    "div.history",
    h("svg", { ...frame, "aria-label": "Busy slots over time, by tenant" }, paths),
    h("div.axis", h("span", `${duration(spanMs / 1_000)} ago`), h("span", "now")),
  );
}
