// Small parts that every page uses.

import { bounded, sentence } from "../core/format.js";
import { a, bdi, button, code, dd, div, dl, dt, h1, h2, header, nav, p, section, span, strong } from "./tags.js";

/** @import { Tone } from "../core/health.js" */
/** @import { Child } from "./tags.js" */

/** @typedef {{text: string, href: string}} Link */

/** @param {{title: Child, parents?: Link[], badges?: Child, actions?: Child}} parts */
export function pageHeader({ title, parents = [], badges, actions }) {
  const trail = parents.map(({ text, href }) => a({ href }, text));
  return header({ class: "page-header" },
    trail.length > 0 && nav({ class: "trail", "aria-label": "Breadcrumb" }, trail),
    div({ class: "page-title" }, h1(title), badges),
    div({ class: "actions" }, actions));
}

/** @param {{title: string, tools?: Child}} heading @param {Child[]} children */
export function card({ title, tools }, ...children) {
  return section({ class: "card", "aria-label": title },
    div({ class: "card-header" }, h2(title), div({ class: "actions" }, tools)),
    ...children);
}

/** @param {Tone} tone @param {string} text */
export function pill(tone, text) {
  return span({ class: `pill ${tone}` }, text);
}

/** @param {Tone} tone @param {Child[]} children */
export function callout(tone, ...children) {
  return div({ class: `callout ${tone}` }, ...children);
}

/** @param {Child[]} children */
export function quiet(...children) {
  return span({ class: "quiet" }, ...children);
}

/** Text from outside, kept from changing the direction of the text around it. @param {string} text */
export function foreign(text) {
  return bdi(text);
}

/** A node's explanation as a sentence, with the commands in its backticks as code. @param {string} clause */
export function explanation(clause) {
  const pieces = sentence(clause).split("`");
  return pieces.map((piece, index) => (index % 2 === 1 ? code(piece) : piece));
}

/** @param {string} title @param {Child} [advice] */
export function empty(title, advice) {
  return div({ class: "empty" }, strong(title), advice && p(advice));
}

/**
 * @param {string} text @param {() => void} onClick
 * @param {{kind?: "primary" | "danger" | "small", about?: string}} [options] `about` tells like buttons apart.
 */
export function actionButton(text, onClick, { kind, about } = {}) {
  return button({ type: "button", class: kind, onClick, "aria-label": about && `${text} ${about}` }, text);
}

/** @param {[string, Child][]} entries */
export function facts(entries) {
  return dl({ class: "facts" }, entries.map(([term, value]) => div({ key: term }, dt(term), dd(value))));
}

/** A large figure. @param {string} title @param {Child} value @param {Child} [note] @param {Child} [chart] */
export function tile(title, value, note, chart) {
  return div({ class: "tile", "data-tile": title },
    div({ class: "quiet" }, title),
    div({ class: "figure" }, value),
    note && div({ class: "quiet" }, note),
    chart);
}

/**
 * A figure, marked if it is only a lower bound.
 * @param {number} value @param {boolean} complete @param {(value: number) => string} [write]
 */
export function figure(value, complete, write) {
  return span({ class: complete ? undefined : "uncertain" }, bounded(value, complete, write));
}

/** @param {{lag: number, complete: boolean}} progress */
export function lagFigure({ lag, complete }) {
  return complete && lag === 0 ? pill("good", "caught up") : figure(lag, complete);
}
