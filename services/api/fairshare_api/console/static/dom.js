// A view describes its elements with `h`, and `patch` changes the page only where it differs.
// A string always becomes a text node, so nothing that a tenant wrote is ever read as markup.

const SVG_TAGS = new Set(["svg", "path"]);
const drawn = new WeakMap();

export const byId = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "td.number". A `key` prop ties an element to its subject. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const hasProps = children[0]?.constructor === Object;
  const props = hasProps ? children.shift() : {};
  if (classes.length) props.class = classes.join(" ");
  return new Description(name, props, children);
}

class Description {
  constructor(name, props, children) {
    Object.assign(this, { name, props, children });
  }
}

export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter((child) => child || child === 0);
  const spare = Map.groupBy(parent.childNodes, (node) => identity(drawn.get(node)));
  for (const alike of spare.values()) alike.reverse();
  const nodes = wanted.map((child) => update(spare.get(identity(child))?.pop() ?? create(child), child));
  for (const node of [...spare.values()].flat()) node.remove();
  arrange(parent, nodes);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function holdsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && element.contains(selection.anchorNode);
}

function identity(child) {
  return child instanceof Description ? `${child.name} ${child.props.class} ${child.props.key}` : "";
}

function create(child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  if (SVG_TAGS.has(child.name)) return document.createElementNS("http://www.w3.org/2000/svg", child.name);
  return document.createElement(child.name);
}

function update(node, child) {
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  // Rows come and go, which would take the text that someone is copying with them.
  if (child.name === "tbody" && holdsSelection(node)) return node;
  if (!customElements.get(child.name)) patch(node, child.children);
  const before = drawn.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (name !== "key" && before[name] !== child.props[name]) setProp(node, name, child.props[name]);
  }
  drawn.set(node, new Description(child.name, child.props, []));
  return node;
}

function setProp(element, name, value) {
  // The page's policy forbids style attributes, so sizes and colours travel as custom properties.
  if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
  else if (name.startsWith("on") || name === "value") element[name] = value ?? "";
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving an element takes its focus, so its neighbours move instead.
    while (next !== node && node.contains(document.activeElement)) {
      const passed = next;
      next = next.nextSibling;
      parent.append(passed);
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
