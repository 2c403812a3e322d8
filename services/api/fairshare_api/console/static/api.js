// Calls to the REST API. The token goes in a header and never in a cookie or an address, so no other
// site can make the browser use it.

const TOKEN = "fairshare.token";
const TIMEOUT_MS = 15_000;
const TRIES = 4;
const TRY_PAUSE_MS = 150;
const CLOCK_TOLERANCE_MS = 5_000;

let skewMs = 0;

/** `status` is 0 if nothing answered. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isAboutToken() {
    return this.status === 401 || this.status === 403;
  }

  get isAboutRequest() {
    return [400, 404, 409, 422].includes(this.status);
  }
}

export const session = {
  token: () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN),
  begin: (token, lasting) => (lasting ? localStorage : sessionStorage).setItem(TOKEN, token),
  end: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(TOKEN)),
};

/** By the server's clock, if the browser's is plainly wrong. */
export const now = () => Date.now() + skewMs;

/** The reply, with its body still to be read and no time limit. `tenant` is the one to act for. */
export async function open(path, { method, query = {}, body, tenant, signal, token = session.token() } = {}) {
  // A header holds bytes, and the server compares the token's UTF-8.
  const headers = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` };
  if (tenant) headers["Fairshare-Tenant"] = tenant;
  if (method === "POST") headers["Idempotency-Key"] = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const reply = await send(`v1/${path}${queryString(query)}`, options);
  const offsetMs = Date.parse(reply.headers.get("Date")) - Date.now();
  skewMs = Math.abs(offsetMs) > CLOCK_TOLERANCE_MS ? offsetMs : 0;
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, problem.detail ?? `the API answered with status ${reply.status}`);
}

export async function text(path, { signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean);
  const reply = await open(path, { ...options, signal: AbortSignal.any(signals) });
  return reply.text().catch(unreachable);
}

export const call = async (path, options) => JSON.parse(await text(path, options));

/** For `catch`: a page can do without this part if the API refuses it. */
export function orNull(error) {
  if (error.isAboutRequest || error.status === 429) return null;
  throw error;
}

/** Leaves out what is empty, and repeats a name for each item of a list. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((one) => [name, one]));
  const encoded = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return encoded && `?${encoded}`;
}

/**
 * Every call is safe to repeat. Chrome drops requests whenever a network interface comes or goes,
 * as one does with each container on the same machine.
 */
async function send(address, options) {
  for (let tries = 1; ; tries += 1) {
    try {
      return await fetch(address, options);
    } catch (error) {
      if (tries === TRIES || options.signal?.aborted) unreachable(error);
      await new Promise((resolve) => setTimeout(resolve, TRY_PAUSE_MS * tries));
    }
  }
}

function unreachable(error) {
  throw new ApiError(0, error.name === "TimeoutError" ? "the API does not answer" : "cannot reach the API");
}
