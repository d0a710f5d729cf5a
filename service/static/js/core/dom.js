// Builds elements. Strings only ever become text nodes, so no name can turn into markup.

const SVG = "http://www.w3.org/2000/svg";

// Controls, and the marks that would let a name hide or reorder its own text.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g;

/** `h("a.button", {href, onclick, style: {left}}, ...children)`. The attributes are optional. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

/** As `h`, for SVG. */
export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS(SVG, tag), selector, rest);
}

/** Replaces the children. Arrays are flattened; null, undefined and false are left out. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (!isAbsent(child)) fragment.append(child instanceof Node ? child : visible(String(child)));
  }
  element.replaceChildren(fragment);
  return element;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** Calls `draw` once `element` is laid out, and whenever its size changes. */
export function onResize(element, signal, draw) {
  // Drawing inside the observer's own callback could resize what it observes.
  const observer = new ResizeObserver(() => requestAnimationFrame(draw));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** A keydown listener from `{ArrowDown: action, ...}`. The browser keeps its own shortcuts. */
export function keys(actions) {
  return (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  };
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("aria-") && value === false) element.setAttribute(name, "false");
    else if (!isAbsent(value)) element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

function isAbsent(value) {
  return value === null || value === undefined || value === false;
}

function visible(text) {
  return text.replace(UNSEEN, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
