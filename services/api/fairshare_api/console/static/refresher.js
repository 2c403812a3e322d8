// Keeps one view up to date. A view is a module with `load(route, signal)`, which asks the API,
// `draw(data, route)`, which describes the page, and `title(data)`.

import { ApiError } from "./api.js";
import { byId, h, holdsSelection, patch, setText } from "./dom.js";
import { sentence } from "./format.js";
import { empty } from "./parts.js";

const SHORTEST_PAUSE_MS = 2_000;
const LONGEST_PAUSE_MS = 20_000;
/** A view that is slow to load is loaded less often, so that open consoles cannot keep the API busy. */
const PAUSE_PER_LOAD_TIME = 5;

export class Refresher {
  #main;
  #onRefusedToken;
  #view = null;
  #route = null;
  #painted = null;
  #held = false;
  #timer;
  #loading;

  constructor(main, onRefusedToken) {
    this.#main = main;
    this.#onRefusedToken = onRefusedToken;
  }

  /** The last view stays until this one has its data. */
  show(view, route) {
    [this.#view, this.#route, this.#held] = [view, route, false];
    this.#main.ariaBusy = "true";
    this.refresh();
  }

  clear() {
    this.#stop();
    this.#view = this.#painted = null;
    patch(this.#main, []);
    document.title = "Fairshare";
  }

  toggleHold() {
    this.#held = !this.#held;
    this.#showPulse();
    this.resume();
  }

  resume() {
    const awaitsFirstPaint = this.#main.ariaBusy;
    if (!document.hidden && !this.#held) this.refresh();
    else if (!awaitsFirstPaint) this.#stop();
  }

  async refresh() {
    this.#stop();
    if (!this.#view) return;
    const { signal } = (this.#loading = new AbortController());
    const began = performance.now();
    let pauseMs = SHORTEST_PAUSE_MS;
    try {
      const data = await this.#view.load(this.#route, signal);
      if (signal.aborted) return;
      this.#paint(this.#view.title(data), this.#view.draw(data, this.#route));
      pauseMs = Math.min(
        Math.max(pauseMs, (performance.now() - began) * PAUSE_PER_LOAD_TIME),
        LONGEST_PAUSE_MS,
      );
    } catch (error) {
      if (signal.aborted) return;
      if (error.isAboutToken) return this.#onRefusedToken(error);
      this.#fail(error);
    }
    if (!document.hidden && !this.#held) this.#timer = setTimeout(() => this.refresh(), pauseMs);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#loading?.abort();
  }

  #paint(title, content) {
    const { section, subject } = this.#route;
    const place = `${section}/${subject}`;
    const arrived = place !== this.#painted?.place;
    // A selection holds a table still, which must not outlast the search that filled the table.
    if (this.#route !== this.#painted?.route && !document.activeElement.matches("input"))
      getSelection().empty();
    patch(this.#main, h("div.view", { key: place }, content));
    if (arrived) {
      scrollTo(0, 0);
      this.#main.focus({ preventScroll: true });
    }
    this.#painted = { place, route: this.#route, at: new Date() };
    document.title = `${title} · Fairshare`;
    this.#setOutage("");
  }

  #fail(error) {
    if (!(error instanceof ApiError)) reportError(error);
    if (error.isAboutRequest) return this.#paint("Not found", empty("Nothing here", sentence(error.message)));
    if (this.#painted?.route !== this.#route) {
      patch(this.#main, []);
      this.#painted = null;
    }
    const age = this.#painted ? ` This is how things stood at ${this.#painted.at.toLocaleTimeString()}.` : "";
    document.title = "Offline · Fairshare";
    this.#setOutage(`${sentence(error.message)}${age} The console keeps trying.`);
  }

  #setOutage(message) {
    this.#main.ariaBusy = null;
    setText(byId("outage"), message);
    this.#showPulse();
  }

  #showPulse() {
    const held = this.#held || [...this.#main.querySelectorAll("tbody")].some(holdsSelection);
    const state = (byId("outage").textContent && "Offline") || (held ? "Held" : "Live");
    setText(byId("pulse"), state);
    byId("pulse").dataset.state = state;
  }
}
