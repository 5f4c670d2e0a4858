// The fields of forms. They hold their own values, which are read when the form is submitted.

import { input, label, option, select, span, textarea } from "./tags.js";

/** @import { JSX } from "preact" */
/** @import { Child } from "./tags.js" */

/** @typedef {Record<string, string>} Fields A form's values by name. A checkbox is there only if it is ticked. */

/** @param {HTMLFormElement} form @returns {Fields} */
export function fieldsOf(form) {
  return /** @type {Fields} */ (Object.fromEntries(new FormData(form)));
}

/** @param {string} title @param {Child} control @param {string} [hint] */
function field(title, control, hint) {
  return label({ class: "field" }, span(title), control, hint && span({ class: "hint" }, hint));
}

/** @param {string} title @param {JSX.IntrinsicElements["input"]} attributes @param {string} [hint] */
export function textField(title, attributes, hint) {
  return field(title, input({ autocomplete: "off", autocapitalize: "off", spellcheck: false, ...attributes }), hint);
}

/** @param {string} title @param {JSX.IntrinsicElements["textarea"]} attributes @param {string} [hint] */
export function textArea(title, attributes, hint) {
  return field(title, textarea({ spellcheck: false, ...attributes }), hint);
}

/**
 * @param {string} title
 * @param {{name: string, chosen: string, choices: Record<string, string>, onChoose?: (value: string) => void}} menu
 * `choices` has the text for each value.
 */
export function choiceField(title, { name, chosen, choices, onChoose }) {
  const options = Object.entries(choices).map(([value, text]) => choice(value, text, value === chosen));
  return field(title, select({ name, onChange: (event) => onChoose?.(event.currentTarget.value) }, options));
}

/**
 * It is also the default, which a form's reset goes back to.
 * @param {string} value @param {string} text @param {boolean} isChosen
 */
function choice(value, text, isChosen) {
  const state = { selected: isChosen, defaultSelected: isChosen };
  return option({ value, ...state }, text);
}

/** @param {string} title @param {string} name @param {boolean} [isTicked] */
export function checkField(title, name, isTicked = false) {
  return label({ class: "check" }, input({ type: "checkbox", name, defaultChecked: isTicked }), span(title));
}

/** @param {string} title @param {string} name @param {string} [time] In RFC 3339. */
export function timeField(title, name, time = "") {
  const date = new Date(time);
  const local = Number.isNaN(date.getTime()) ? "" : date.toLocaleString("sv-SE").replace(" ", "T");
  return textField(title, { name, type: "datetime-local", step: 1, required: true, defaultValue: local });
}

/** What a `timeField` holds, in RFC 3339. @param {string} local */
export function timeFrom(local) {
  const date = new Date(local);
  // The node refuses what is no time, and says why.
  return Number.isNaN(date.getTime()) ? local : date.toISOString();
}
