// One job: why it waits, its attempts and their output, and what went in and came out.

import "../log.js";
import { cancelButton, retryButton, saveButton, saveLogButton } from "../actions.js";
import { call, orNull, text } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration, mebibytes, moment, number, shortId, words } from "../format.js";
import { indent, members } from "../json.js";
import { badge, card, facts, heading, jobLink, link, quiet, table, tenantLink, when } from "../parts.js";
import { address } from "../route.js";
import { jobState, labelLinks } from "./jobs.js";

const LISTED_ATTEMPTS = 50;
const SHOWN_JSON_CHARACTERS = 100_000;

export const title = ({ job }) => `${job.type} ${shortId(job.id)}, ${words(job.state)}`;

export async function load({ subject }, signal) {
  const json = await text(`admin/jobs/${subject}`, { signal });
  const job = JSON.parse(json);
  const ask = (part, query) =>
    call(`jobs/${job.id}/${part}`, { tenant: job.tenant, query, signal }).catch(orNull);
  const [attempts, why] = await Promise.all([
    ask("attempts", { cursor: Math.max(job.attempt - LISTED_ATTEMPTS, 0) }),
    !job.finished_at && ask("explain"),
  ]);
  return { job, exact: members(json), attempts: attempts?.items ?? [], why };
}

export function draw({ job, exact, attempts, why }, { query }) {
  const shown = Math.min(Math.max(Number.parseInt(query.attempt) || job.attempt, 1), job.attempt);
  const documents = ["Payload", "Progress", "Result"].map((name) =>
    jsonCard(job, name, exact.get(name.toLowerCase())),
  );
  return [
    heading(
      job.type,
      [jobState(job), h("code.quiet", job.id)],
      job.finished_at ? retryButton(job) : cancelButton(job),
    ),
    why && why.state !== "running" && card("Why it waits", null, explanation(why)),
    job.error && errorCard(job),
    card("Details", null, details(job)),
    attempts.length > 0 && card("Attempts", cutNote(attempts), attemptTable(job, attempts, shown)),
    shown > 0 && output(job, shown),
    h("div.columns.even", documents),
  ];
}

export function explanation(why) {
  const queued = why.state === "queued";
  return [
    h("p.lead", why.message),
    facts({
      "Expected wait": why.estimated_start && duration(why.estimated_wait_seconds),
      "Own jobs ahead": queued && `${why.jobs_ahead_is_exact ? "" : "about "}${number(why.jobs_ahead)}`,
      "Tenant's weight": `${number(why.weight)} of ${number(why.base_weight)}`,
      "Tenant's jobs": `${number(why.running)} running, ${number(why.queued)} queued`,
    }),
  ];
}

function details(job) {
  const labels = labelLinks(job);
  return facts({
    Tenant: tenantLink(job.tenant),
    Size: job.size,
    Priority: number(job.priority),
    Failures: `${number(job.failures)} of ${number(job.max_attempts)} allowed`,
    CPU: [
      duration(job.cpu_seconds),
      job.est_cpu_seconds && quiet(` of ${duration(job.est_cpu_seconds)} expected`),
    ],
    Timeout: duration(job.timeout_seconds),
    "Start within": job.start_within_seconds && duration(job.start_within_seconds),
    Created: moment(job.created_at),
    "Not before": job.run_at && moment(job.run_at),
    Started: job.started_at && moment(job.started_at),
    Ended: job.finished_at && moment(job.finished_at),
    Batch: job.batch_id && link("jobs", { batch: job.batch_id }, shortId(job.batch_id)),
    "Retry of": job.retry_of && jobLink(job.retry_of),
    Labels: labels.length > 0 && h("div.labels", labels),
  });
}

function errorCard({ error, error_code: code, finished_at: ended }) {
  const title = ended ? "Error" : "Last error";
  return card(title, code && h("code", code), h("pre.problem", { tabindex: 0 }, error));
}

const cutNote = (attempts) => attempts[0].attempt > 1 && quiet(`the last ${attempts.length}`);

function attemptTable(job, attempts, shown) {
  const choice = ({ attempt }) =>
    h(
      "a.choice",
      { href: address(`jobs/${job.id}`, { attempt }), "aria-current": attempt === shown },
      `#${attempt}`,
    );
  const known = (value, format) => (value === null ? quiet(NONE) : format(value));
  const columns = [
    ["Output", "", choice],
    ["Outcome", "", (it) => badge(it.outcome ?? (it.started_at ? "running" : "assigned"))],
    ["Worker", "extra", (it) => [link("workers", { name: it.worker }, it.worker), quiet(` ${it.slot_size}`)]],
    ["Started", "number extra", (it) => when(it.started_at)],
    ["In slot", "number", (it) => duration(it.slot_seconds)],
    ["CPU", "number", (it) => duration(it.cpu_seconds)],
    ["Charged", "number extra", (it) => known(it.charged_seconds, duration)],
    ["Memory", "number extra", (it) => known(it.peak_memory_bytes, mebibytes)],
    ["Exit", "number", (it) => known(it.exit_code, String)],
    ["Error", "prose extra", (it) => h("div.remarks", h("span.problem", { title: it.error }, it.error))],
  ];
  return table(columns, attempts, (it) => it.attempt);
}

function output(job, attempt) {
  const log = h("job-log", {
    key: attempt,
    job: job.id,
    attempt,
    role: "log",
    "aria-live": "off",
    tabindex: 0,
  });
  return card(`Output of attempt ${attempt}`, saveLogButton(job, attempt), log);
}

function jsonCard(job, name, json) {
  if (json === "null" && name !== "Payload") return null;
  const { text, whole } = indent(json, SHOWN_JSON_CHARACTERS);
  return card(
    name,
    saveButton(`${job.id}-${name.toLowerCase()}.json`, json),
    h("pre", { tabindex: 0 }, text),
    !whole && h("p.note", quiet("This is only the start. Download it for the rest.")),
  );
}
