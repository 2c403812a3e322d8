// Job search.

import { bulkButtons } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration, sentence, words } from "../format.js";
import {
  PAGE_ROWS,
  badge,
  empty,
  field,
  heading,
  jobLink,
  link,
  quiet,
  searchForm,
  table,
  tenantLink,
  when,
} from "../parts.js";
import { address, go } from "../route.js";

const STATES = ["queued", "assigned", "running", "completed", "failed", "cancelled", "timed_out"];
const FILTERS = ["tenant", "type", "state", "label", "batch", "created_after", "created_before"];
const JOB_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const LISTED_LABELS = 3;

export const title = () => "Jobs";

/** An address may repeat `state` and `label`, as the API's does. */
function filtersOf({ parameters }) {
  const given = FILTERS.map((name) => [name, parameters.getAll(name).filter(Boolean)]);
  return Object.fromEntries(given.filter(([, values]) => values.length));
}

export async function load(route, signal) {
  const query = { ...filtersOf(route), cursor: route.query.cursor, limit: PAGE_ROWS };
  if (query.label?.some((label) => !label.includes("="))) {
    return { items: [], refusal: "give a job's whole id, or a label as name=value" };
  }
  try {
    return await call("admin/jobs", { query, signal });
  } catch (error) {
    if (error.isAboutRequest) return { items: [], refusal: error.message };
    throw error;
  }
}

export function draw({ items, next_cursor: next, refusal }, route) {
  const filters = filtersOf(route);
  const { cursor } = route.query;
  const described = Object.entries(filters).map(([name, values]) => `${words(name)} ${values.join(", ")}`);
  const filtered = described.length > 0;
  const turn = (label, cursor) => link("jobs", { ...filters, cursor }, label);
  return [
    heading(
      "Jobs",
      filtered && [quiet(`with ${described.join(" and ")}`), link("jobs", {}, "Clear")],
      filtered && items.length > 0 && bulkButtons(filters, described.join(" and ")),
    ),
    form(route.query),
    h(
      "section.card",
      items.length ? jobTable(items) : nothing(refusal, filtered),
      (cursor || next) && h("footer", cursor && turn("Newest"), next && turn("Older", next)),
    ),
  ];
}

function nothing(refusal, filtered) {
  if (refusal) return empty("That search cannot be made", sentence(refusal));
  if (filtered) return empty("No job matches", "Names and labels must match in full.");
  return empty("No jobs yet", "Send one with ", h("code", "fairshare submit"), ".");
}

function form(query) {
  const options = STATES.map((state) => h("option", { value: state }, words(state)));
  const onchange = (event) => event.target.form.requestSubmit();
  const state = h(
    "select",
    { name: "state", value: query.state ?? "", onchange },
    h("option", { value: "" }, "any"),
    options,
  );
  const time = (label, name) => field(label, name, localTime(query[name]), { type: "datetime-local" });
  return searchForm(
    (fields) => search(fields, query.batch),
    field("Job id or label", "label", query.label, { placeholder: "id, or name=value" }),
    field("Tenant", "tenant", query.tenant),
    field("Type", "type", query.type),
    h("label", "State", state),
    time("Created from", "created_after"),
    time("Created before", "created_before"),
  );
}

function search(fields, batch) {
  if (JOB_ID.test(fields.label)) return go(`jobs/${fields.label}`);
  // In UTC, so that the link means the same to a colleague elsewhere.
  const [from, before] = [fields.created_after, fields.created_before].map(
    (time) => time && new Date(time).toISOString(),
  );
  go("jobs", { ...fields, batch, created_after: from, created_before: before });
}

function localTime(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 16);
}

export function jobTable(jobs) {
  const columns = [
    ["Job", "", (job) => jobLink(job.id)],
    ["State", "", jobState],
    ["Tenant", "", (job) => tenantLink(job.tenant)],
    ["Type", "extra", (job) => [job.type, quiet(` ${job.size}`)]],
    ["Labels and error", "prose extra", remarks],
    ["CPU", "number extra", (job) => (job.attempt ? duration(job.cpu_seconds) : quiet(NONE))],
    ["Created", "number", (job) => when(job.created_at)],
  ];
  return table(columns, jobs, (job) => job.id);
}

export const jobState = (job) => badge(job.cancel_requested && !job.finished_at ? "stopping" : job.state);

export function labelLinks(job) {
  return Object.entries(job.labels).map(([name, value]) => {
    const label = `${name}=${value}`;
    return h("a.label", { href: address("jobs", { label }), title: label }, label);
  });
}

function remarks(job) {
  const labels = labelLinks(job);
  return h(
    "div.remarks",
    labels.slice(0, LISTED_LABELS),
    labels.length > LISTED_LABELS && quiet(`+${labels.length - LISTED_LABELS}`),
    job.error && h("span.problem", { title: job.error }, job.error),
  );
}
