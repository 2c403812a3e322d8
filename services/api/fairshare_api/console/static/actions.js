// All that the console can change. What stops or starts work asks first; resuming does not.

import { call, open } from "./api.js";
import { byId, setText } from "./dom.js";
import { counted, sentence, shortId } from "./format.js";
import { button } from "./parts.js";
import { notePause } from "./pauses.js";
import { askForRefresh, go } from "./route.js";

const NOTICE_MS = 8_000;
const POST = { method: "POST" };

let noticeTimer;

export function cancelButton(job) {
  const warning = "If it is running, it is asked to stop and then killed.";
  return action("Cancel job", [`Cancel job ${shortId(job.id)} of ${job.tenant}?`, warning], async () => {
    const { state } = await call(`jobs/${job.id}/cancel`, { ...POST, tenant: job.tenant });
    return state === "cancelled" ? "The job is cancelled." : "The job has been asked to stop.";
  });
}

export function retryButton(job) {
  const warning = `This makes a new job with the same payload, charged to ${job.tenant}.`;
  return action("Retry job", [`Retry job ${shortId(job.id)}?`, warning], async () => {
    const { id } = await call(`jobs/${job.id}/retry`, { ...POST, tenant: job.tenant });
    go(`jobs/${id}`);
    return "This is the new job.";
  });
}

export function bulkButtons(filters, described) {
  const inBulk = (verb, done) => async () => {
    let [count, skipped, full, cursor] = [0, 0, 0];
    do {
      const step = await call(`admin/jobs/${verb}`, { ...POST, query: { ...filters, all: true, cursor } });
      [count, skipped, full] = [count + step.count, skipped + step.skipped, full + step.queue_full];
      cursor = step.next_cursor;
      notify(`${done} ${counted(count, "job")} so far…`);
    } while (cursor);
    const left = full ? ` Full queues kept out ${counted(full, "job")}; repeat this later.` : "";
    return `${done} ${counted(count, "job")}${skipped ? `, and skipped ${counted(skipped, "job")}` : ""}.${left}`;
  };
  const ended = filters.state ? "has ended" : "failed, timed out or was cancelled";
  const scope = (which) => `This takes every job with ${described} that ${which}, on every page.`;
  return [
    action("Cancel all", ["Cancel all these jobs?", scope("has not ended")], inBulk("cancel", "Cancelled")),
    action("Retry all", ["Retry all these jobs?", scope(ended)], inBulk("retry", "Retried")),
  ];
}

/** `collection` is "tenants" or "job-types". */
export function pauseButton(collection, { name, paused }) {
  const question = [`Pause ${name}?`, "Its queued jobs wait until it is resumed. Its running jobs finish."];
  return action(paused ? "Resume" : "Pause", !paused && question, async () => {
    const changed = await call(`admin/${collection}/${name}`, { method: "PATCH", body: { paused: !paused } });
    if (collection === "tenants") notePause(changed);
    return `${paused ? "Resumed" : "Paused"} ${name}.`;
  });
}

export function drainButton({ id, name, draining }) {
  const question = [`Drain ${name}?`, "It gets no new jobs until it is resumed. Its running jobs finish."];
  return action(draining ? "Resume" : "Drain", !draining && question, async () => {
    await call(`admin/workers/${id}/${draining ? "resume" : "drain"}`, POST);
    return `${draining ? "Resumed" : "Draining"} ${name}.`;
  });
}

export function saveLogButton(job, attempt) {
  return action("Download", null, async () => {
    const reply = await open(`admin/jobs/${job.id}/logs`, { query: { attempt } });
    return save(`${job.id}-${attempt}.log`, await reply.blob());
  });
}

export const saveButton = (name, content) => action("Download", null, () => save(name, content));

function save(name, content) {
  // Not a type that the browser would render, were the address opened as a page of this site.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
  return `Saved as ${name}.`;
}

/** `run` returns the sentence that says what happened. */
function action(label, question, run) {
  return button(label, async ({ currentTarget: pressed }) => {
    if (pressed.ariaDisabled || (question && !(await confirmed(label, ...question)))) return;
    // `disabled` would take the focus away.
    pressed.ariaDisabled = "true";
    try {
      notify(await run());
    } catch (error) {
      const doubt = error.status === 0 ? " Check whether it took effect." : "";
      notify(`${label}: ${sentence(error.message)}${doubt}`, "bad");
    }
    pressed.ariaDisabled = null;
    // A selection would hold its table still, and hide what has changed.
    getSelection().empty();
    askForRefresh();
  });
}

function confirmed(label, question, consequence) {
  const dialog = document.querySelector("dialog");
  setText(byId("question"), question);
  setText(byId("consequence"), consequence);
  setText(byId("proceed"), label);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

function notify(message, tone = "") {
  setText(byId("notice"), message);
  byId("notice").dataset.tone = tone;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(setText, NOTICE_MS, byId("notice"), "");
}
