// The busiest tenants get colours that are easy to tell apart, and keep them while they have work.
// The rest get a paler one that follows from the name.

const PALETTE = [
  "#6ea8f0",
  "#f2b25c",
  "#5cc6a7",
  "#ee8a8a",
  "#b397ee",
  "#b5cf62",
  "#f0a3d0",
  "#7fd6ea",
  "#c9a07e",
  "#ecdc70",
];

export const OTHERS = "var(--others)";

const owners = PALETTE.map(() => null);

export function colourOf(tenant) {
  return PALETTE[owners.indexOf(tenant)] ?? `oklch(0.78 0.04 ${hash(tenant) % 360})`;
}

export const hasOwnColour = (tenant) => owners.includes(tenant);

/** `tenants` has the busiest first. An owner loses its colour only when well down that list. */
export function assignColours(tenants) {
  const names = tenants.slice(0, 3 * PALETTE.length).map((tenant) => tenant.name);
  for (const name of names.filter((name) => !hasOwnColour(name))) {
    // Starting from the name's own place gives it the same colour on most days and in most browsers.
    const places = PALETTE.map((_, step) => (hash(name) + step) % PALETTE.length);
    const place = places.find((at) => !owners[at]) ?? places.find((at) => !names.includes(owners[at]));
    if (place !== undefined) owners[place] = name;
  }
}

function hash(name) {
  let value = 0x811c9dc5;
  for (const character of name) value = Math.imul(value ^ character.codePointAt(0), 0x01000193);
  return value >>> 0;
}
