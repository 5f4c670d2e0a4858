// A typed function for each element: `a({ href }, "text")`, or `p("text")` with no attributes.
//
// A string always becomes a text node, so nothing from a record or a name is ever taken for markup.

import { h, isValidElement } from "../core/preact.js";

/** @import { JSX, VNode } from "preact" */

/** @typedef {VNode<any> | string | number | boolean | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<`data-${string}`, string | undefined>} DataAttributes */

/**
 * @template {keyof JSX.IntrinsicElements} Name
 * @param {Name} name
 * @returns {(first?: (JSX.IntrinsicElements[Name] & DataAttributes) | Child, ...children: Child[]) => VNode<any>}
 */
function tag(name) {
  // The signature above checks the attributes. Preact's own cannot, for a name that is not known here.
  const type = /** @type {any} */ (name);
  return (first, ...children) => {
    if (isAttributes(first)) return h(type, /** @type {{}} */ (first), ...children);
    return h(type, null, /** @type {Child} */ (first), ...children);
  };
}

/** @param {unknown} value @returns {value is {}} */
function isAttributes(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isValidElement(value);
}

export const a = tag("a");
export const bdi = tag("bdi");
export const button = tag("button");
export const code = tag("code");
export const dd = tag("dd");
export const dialog = tag("dialog");
export const div = tag("div");
export const dl = tag("dl");
export const dt = tag("dt");
export const footer = tag("footer");
export const form = tag("form");
export const h1 = tag("h1");
export const h2 = tag("h2");
export const h3 = tag("h3");
export const header = tag("header");
export const img = tag("img");
export const input = tag("input");
export const label = tag("label");
export const li = tag("li");
export const main = tag("main");
export const nav = tag("nav");
export const option = tag("option");
export const p = tag("p");
export const polygon = tag("polygon");
export const polyline = tag("polyline");
export const pre = tag("pre");
export const section = tag("section");
export const select = tag("select");
export const span = tag("span");
export const strong = tag("strong");
export const svg = tag("svg");
export const table = tag("table");
export const tbody = tag("tbody");
export const td = tag("td");
export const textarea = tag("textarea");
export const th = tag("th");
export const thead = tag("thead");
export const time = tag("time");
export const tr = tag("tr");
export const ul = tag("ul");
