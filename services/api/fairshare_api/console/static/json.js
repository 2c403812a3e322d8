// Tenants' JSON is handled as text. Parsing it would round long numbers and reorder numeric keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** The text of each of an object's values, by key. */
export function members(json) {
  const found = new Map();
  let [depth, previous, key, start] = [0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (depth === 1 && token === ":") [key, start] = [JSON.parse(previous), index + 1];
    if (depth === 1 && (token === "," || token === "}")) found.set(key, json.slice(start, index).trim());
    depth += opens(token) - closes(token);
    previous = token;
  }
  return found;
}

/** Changes only the spacing. It stops at `mostCharacters`, and then `whole` is false. */
export function indent(json, mostCharacters) {
  let [text, depth] = ["", 0];
  for (const [token] of json.matchAll(TOKEN)) {
    depth += opens(token) - closes(token);
    const newLine = `\n${"  ".repeat(depth)}`;
    if (opens(token) || token === ",") text += token + newLine;
    else if (closes(token)) text += newLine + token;
    else text += token === ":" ? ": " : token;
    if (text.length > mostCharacters) return { text: `${text.slice(0, mostCharacters)}…`, whole: false };
  }
  return { text, whole: true };
}
