// Numbers, times and words, as people read them.

import { now } from "./api.js";

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const UNITS = [
  ["d", 86_400],
  ["h", 3_600],
  ["min", 60],
  ["s", 1],
];

export const NONE = "–";

export const number = (value) => (Math.abs(value) < 1 ? small : numbers).format(value);

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (part) => `${part < 0.1 ? small.format(part * 100) : Math.round(part * 100)}%`;

export const words = (name) => name.replaceAll("_", " ");

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

export const moment = (time) => moments.format(new Date(time));

export const secondsSince = (time) => (now() - Date.parse(time)) / 1_000;

export const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

export const byName = (a, b) => a.name.localeCompare(b.name);

/** In its two largest units. */
export function duration(seconds) {
  if (seconds < 10) return `${numbers.format(Math.max(seconds, 0))} s`;
  const whole = Math.round(seconds);
  const largest = UNITS.findIndex(([, size]) => whole >= size);
  const [[unit, size], [smallUnit, smallSize] = []] = UNITS.slice(largest);
  const rest = Math.floor((whole % size) / smallSize);
  return `${number(Math.floor(whole / size))} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

export function relative(time) {
  const seconds = secondsSince(time);
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return "just now";
  const span = `${number(Math.floor(Math.abs(seconds) / size))} ${unit}`;
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

export const mebibytes = (bytes) => `${number(Math.ceil(bytes / 2 ** 20))} MiB`;

/** An id begins with its time, so jobs differ most at its end. */
export const shortId = (id) => id.slice(-8);
