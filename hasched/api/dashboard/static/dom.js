// Pages describe what they show with `h`, and `patch` makes the smallest change that shows it.
// Text only ever becomes text nodes, and an element that stays keeps its focus and scrolling.

// C0 and C1 controls and the marks that reorder text; not tab or newline.
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

const shown = new WeakMap();
let isGentle = false;
let isHolding = false;

/**
 * `h("a.button", {href}, "text")`. The properties may be left out. Among them, `key` names a row
 * of a list, `vars` holds CSS variables, and `after` is called with the element once it is drawn.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = children[0]?.constructor === Object;
  const props = hasProps ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Shape(tag, props, children);
}

class Shape {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/**
 * A gentle patch is one that the user did not ask for. It leaves alone what they have selected,
 * and the row that has the focus. Returns whether it held anything back.
 */
export function patch(parent, children, gentle) {
  [isGentle, isHolding] = [gentle, false];
  patchChildren(parent, children);
  return isHolding;
}

/** A child with no key is matched by its position, and one that is left out still has a position. */
function flatten(child, place, into) {
  if (Array.isArray(child)) child.forEach((each, i) => flatten(each, `${place}.${i}`, into));
  else if (child instanceof Shape) into.set(`${child.tag} ${child.props.key ?? place}`, child);
  else if (child || child === 0) into.set(place, visible(String(child)));
  return into;
}

function visible(text) {
  return text.replace(CONTROLS, (control) => {
    const code = control.charCodeAt(0).toString(16).padStart(2, "0");
    return code.length > 2 ? `\\u${code}` : `\\x${code}`;
  });
}

function patchChildren(parent, children) {
  const shapes = flatten(children, "", new Map());
  const nodes = new Map();
  for (const node of [...parent.childNodes]) {
    const id = shown.get(node)?.id;
    if (shapes.has(id)) nodes.set(id, node);
    else if (id === undefined || !isInUse(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const [id, shape] of shapes) {
    const isText = typeof shape === "string";
    const node = nodes.get(id) ?? (isText ? new Text() : document.createElement(shape.tag));
    // Moving a node would take its focus, so those that were held back are stepped over.
    while (nodes.has(id) && next && !shapes.has(shown.get(next).id)) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (!isText) patchElement(node, shape);
    else if (node.data !== shape && !(node.data && isInUse(node))) node.data = shape;
    shown.set(node, { id, props: shape.props });
  }
}

function isInUse(node) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(node, true);
  // Only a row is kept for its focus: a whole table that stayed would hide that it has emptied.
  const isFocusedRow = node.matches?.("tr, li") && node.contains(document.activeElement);
  const isHeld = isGentle && (isSelected || isFocusedRow);
  isHolding ||= isHeld;
  return isHeld;
}

function patchElement(element, { props, children }) {
  const before = shown.get(element)?.props ?? {};
  const { key, vars, value, after, ...attributes } = props;
  for (const name in before) if (!(name in props)) setAttribute(element, name, null);
  for (const [name, given] of Object.entries(attributes)) {
    if (given !== before[name]) setAttribute(element, name, given);
  }
  for (const name in vars) element.style.setProperty(`--${name}`, vars[name]);
  patchChildren(element, children);
  // What is being typed is ahead of the address, so only a change of the address replaces it.
  if (value !== before.value && element.value !== value) element.value = value;
  after?.(element);
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
