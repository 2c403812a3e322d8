// <job-log job attempt> follows one attempt's output while it is on a visible page, and keeps the end.

import { open } from "./api.js";

const KEPT_CHARACTERS = 200_000;
const FLUSH_MS = 100;
const RECONNECT_MS = 2_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const UNFINISHED_CODE = /\x1b(\[[0-9;?]{0,32})?$/;

class JobLog extends HTMLElement {
  #following;
  #reconnecting;
  #flushing = null;
  #unshown = "";
  #shownCharacters = 0;
  #startsOver = false;

  connectedCallback() {
    document.addEventListener("visibilitychange", this.#follow);
    this.#follow();
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#follow);
    this.#stop();
  }

  #stop() {
    this.#following?.abort();
    clearTimeout(this.#reconnecting);
  }

  #follow = async () => {
    this.#stop();
    if (document.hidden || this.dataset.state === "ended") return;
    const { signal } = (this.#following = new AbortController());
    try {
      await this.#read(signal);
      this.dataset.state = "ended";
    } catch {
      if (signal.aborted) return;
      this.dataset.state = "broken";
      this.#reconnecting = setTimeout(this.#follow, RECONNECT_MS);
    }
  };

  async #read(signal) {
    const query = { attempt: this.getAttribute("attempt"), follow: true };
    const reply = await open(`admin/jobs/${this.getAttribute("job")}/logs`, { query, signal });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    // The middle of a long log may have been cut since the last stream, so no offset can resume it.
    [this.#unshown, this.#startsOver, this.dataset.state] = ["", true, "following"];
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      this.#unshown = (this.#unshown + piece.value).slice(-2 * KEPT_CHARACTERS);
      this.#flushing ??= setTimeout(() => this.#flush(), FLUSH_MS);
    }
  }

  #flush() {
    const atEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 24;
    const whole = this.#unshown.replace(UNFINISHED_CODE, "");
    this.#unshown = this.#unshown.slice(whole.length);
    this.#flushing = null;
    if (this.#startsOver) {
      this.replaceChildren();
      [this.#shownCharacters, this.#startsOver] = [0, false];
    }
    this.#add(whole.replace(TERMINAL_CODES, ""));
    if (atEnd) this.scrollTop = this.scrollHeight;
  }

  /** It edits one text node in place, which leaves a selection where it is. */
  #add(text) {
    const node = this.firstChild ?? this.appendChild(new Text());
    node.appendData(text);
    this.#shownCharacters += text.length;
    if (node.length > KEPT_CHARACTERS) node.deleteData(0, node.length - KEPT_CHARACTERS);
    this.toggleAttribute("data-cut", this.#shownCharacters > node.length);
  }
}

customElements.define("job-log", JobLog);
