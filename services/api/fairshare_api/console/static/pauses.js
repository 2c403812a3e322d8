// The overview of a large pool is some seconds old. Until it catches up, a tenant that was just paused
// or resumed from this page is shown as the API said it now is.

const LONGEST_LAG_MS = 60_000;

const changes = new Map();

export function notePause({ name, paused }) {
  changes.set(name, { paused, until: Date.now() + LONGEST_LAG_MS });
}

export function applyPauses(tenants) {
  for (const [name, { paused, until }] of changes) {
    const tenant = tenants.find((tenant) => tenant.name === name);
    if (Date.now() > until || tenant?.paused === paused) changes.delete(name);
    else if (tenant) tenant.paused = paused;
  }
}
