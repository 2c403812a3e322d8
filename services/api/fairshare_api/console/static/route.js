// All that chooses a view is in the address, after the `#`: /section/subject?query.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, path, search] = /^#?([^?]*)(.*)$/s.exec(location.hash);
  const [section = "", subject = ""] = path.split("/").filter(Boolean);
  const parameters = new URLSearchParams(search);
  // Escaped, because views put it in the paths that they call. Of a name's characters, only @ may come so.
  const escaped = encodeURIComponent(subject.replaceAll("%40", "@"));
  return { section, subject: escaped, parameters, query: Object.fromEntries(parameters) };
}

/** Names and ids need no escaping in a path. */
export const address = (path, query = {}) => `#/${path}${queryString(query)}`;

export function go(path, query) {
  const target = address(path, query);
  if (target === location.hash) askForRefresh();
  else location.hash = target;
}

export const askForRefresh = () => dispatchEvent(new Event("refresh"));
