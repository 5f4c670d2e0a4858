// Building the page. Strings only ever become text nodes, so a record's contents cannot become markup.

/** @param {string} id @returns {HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} shape A tag and its classes, like `span.pill.good`.
 * @param {Record<string, string>} attributes
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
function make(shape, attributes, ...children) {
  const [tag, ...classes] = shape.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @param {string} text @returns {HTMLElement} */
function quiet(text) {
  return make("span.quiet", {}, text);
}

/**
 * Gives an element these children, and keeps every node that it can: a button must not vanish under a click.
 * @param {Node} parent @param {Node[]} children
 */
function fill(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) fill(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {number} count @param {string} one @param {string} [many] @returns {string} */
function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** @param {number} bytes @returns {string} */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const ACTIVITY_LINES = 100;

/** Adds a line to the activity. @param {"good" | "warn" | "bad" | ""} tone @param {string} text */
function announce(tone, text) {
  const time = make("time.quiet", {}, new Date().toTimeString().slice(0, 8));
  byId("activity").prepend(make("li", {}, make(`span.dot.${tone}`, {}), text, time));
  byId("activity").children[ACTIVITY_LINES]?.remove();
}
