// The pieces that views are made of.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { NONE, moment, number, relative, shortId, words } from "./format.js";
import { address } from "./route.js";

export const PAGE_ROWS = 50;

const TONES = {
  good: ["completed", "connected", "active"],
  busy: ["running", "assigned"],
  wary: ["paused", "draining", "leaving", "stopping", "preempted", "escalated", "overrun", "drained"],
  bad: ["failed", "timed_out", "lost", "suspect", "broken"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state));
  return h("span.badge", { "data-tone": tone }, words(state));
}

export const quiet = (...content) => h("span.quiet", content);

export const link = (path, query, ...content) => h("a", { href: address(path, query) }, content);

export const button = (label, onclick) => h("button", { type: "button", onclick }, label);

export const jobLink = (id) => h("a.id", { href: address(`jobs/${id}`), title: id }, shortId(id));

export const when = (time) =>
  time ? h("time", { datetime: time, title: moment(time) }, relative(time)) : NONE;

export function tenantLink(name) {
  return h("a.tenant", { href: address(`tenants/${name}`), title: name, "--colour": colourOf(name) }, name);
}

export function heading(title, beside, ...actions) {
  return h("div.heading", h("h1", title), beside, h("div.actions", actions));
}

export function card(title, aside, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), aside), content);
}

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

/** Each figure is [name, value, note]. */
export function figures(...all) {
  const figure = ([name, value, note]) =>
    h("div.card", h("dt", name), h("dd", h("b", value), " ", quiet(note)));
  return h("dl.figures", all.map(figure));
}

/** Leaves out the facts that have no value. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/**
 * Each column is [heading, classes, cell(row)]. The classes are those of tables.css; a narrow screen
 * leaves out a column that is `extra`.
 */
export function table(columns, rows, keyOf) {
  const cells = (tag, content) =>
    columns.map((column) => h([tag, ...column[1].split(" ")].join("."), content(column)));
  const line = (row) =>
    h(
      "tr",
      { key: keyOf(row) },
      cells("td", ([, , cell]) => cell(row)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      cells("th", ([name]) => name),
    ),
  );
  return h("div.scroller", h("table", head, h("tbody", rows.map(line))));
}

/** The part of a list that the address asks for, and the links to its other parts. */
export function paged(items, { section, subject, query }) {
  const pages = Math.ceil(items.length / PAGE_ROWS);
  const page = Math.max(Math.min(Number.parseInt(query.page) || 1, pages), 1);
  const rows = items.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  const path = subject ? `${section}/${subject}` : section;
  const turn = (label, to) => to >= 1 && to <= pages && link(path, { ...query, page: to }, label);
  const place = quiet(`Page ${number(page)} of ${number(pages)}`);
  return { rows, pager: pages > 1 && h("footer", place, turn("Previous", page - 1), turn("Next", page + 1)) };
}

export function searchForm(onSearch, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    const fields = [...new FormData(event.target)];
    onSearch(Object.fromEntries(fields.map(([name, value]) => [name, value.trim()])));
  }
  return h("form.search", { role: "search", onsubmit }, content, h("button", "Search"));
}

export function field(label, name, value, props) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("label", { key: name }, label, h("input", { name, value: value ?? "", ...plain, ...props }));
}
