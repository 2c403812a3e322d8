// Signs in, follows the address, and handles what every view shares: the keys and the theme.

import { call, session } from "./api.js";
import { byId, setText } from "./dom.js";
import { sentence } from "./format.js";
import { Refresher } from "./refresher.js";
import { currentRoute } from "./route.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as pool from "./views/pool.js";
import * as tenant from "./views/tenant.js";
import * as tenants from "./views/tenants.js";
import * as types from "./views/types.js";
import * as worker from "./views/worker.js";
import * as workers from "./views/workers.js";

const THEME = "fairshare.theme";
const LISTS = new Map(Object.entries({ tenants, jobs, workers, types }));
const SUBJECTS = new Map(Object.entries({ tenants: tenant, jobs: job, workers: worker }));

const tabs = [...document.querySelectorAll("nav a")];
const refresher = new Refresher(document.querySelector("main"), (error) => signOut(sentence(error.message)));

function navigate() {
  const signedIn = Boolean(session.token());
  byId("console").hidden = !signedIn;
  byId("login").hidden = signedIn;
  if (!signedIn) {
    refresher.clear();
    byId("token").focus();
    return;
  }
  const route = currentRoute();
  const view = (route.subject ? SUBJECTS : LISTS).get(route.section) ?? pool;
  const section = view === pool ? "" : route.section;
  for (const tab of tabs) tab.ariaCurrent = tab.hash === `#/${section}` ? "page" : null;
  refresher.show(view, route);
}

async function signIn(event) {
  event.preventDefault();
  const token = byId("token").value.trim();
  try {
    await call("admin/overview", { token, query: { limit: 1 } });
  } catch (error) {
    setText(byId("refusal"), error.isAboutToken ? "That is not the admin token." : sentence(error.message));
    return;
  }
  session.begin(token, byId("remember").checked);
  byId("login").reset();
  navigate();
}

function signOut(reason) {
  session.end();
  setText(byId("refusal"), reason);
  navigate();
}

/** Switching back to the system's own theme follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === other) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function pressKey(event) {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (modified || byId("console").hidden || event.target.closest("input, select, dialog")) return;
  const search = document.querySelector("main input");
  if (event.key === "/" && search) search.focus();
  else if (event.key === "/") location.hash = "#/jobs";
  else if (event.key === "h") refresher.toggleHold();
  else if (tabs[event.key - 1]) tabs[event.key - 1].click();
  else return;
  event.preventDefault();
}

byId("login").onsubmit = signIn;
byId("logout").onclick = () => signOut("");
byId("theme").onclick = switchTheme;
byId("pulse").onclick = () => refresher.toggleHold();
addEventListener("keydown", pressKey);
addEventListener("hashchange", navigate);
addEventListener("refresh", () => refresher.refresh());
document.addEventListener("visibilitychange", () => refresher.resume());
byId("loading").remove();
applyTheme();
navigate();
