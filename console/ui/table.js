// A table of keyed rows. On a narrow screen each row becomes a block, whose cells carry their column's title.

import { span, table, tbody, td, th, thead, tr } from "./tags.js";

/** @import { Child } from "./tags.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {"number" | "wide" | "buttons"} [kind]
 */

/**
 * A row that keeps its key keeps its elements through a refresh, and with them the keyboard's focus.
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string | number} keyOf @param {Column<Row>[]} columns
 */
export function dataTable(rows, keyOf, columns) {
  /** @param {Row} row */
  function cellsOf(row) {
    return columns.map(({ title, cell, kind }) => td({ class: kind, "data-title": title }, cell(row)));
  }

  const titles = columns.map(({ title, kind }) => th({ class: kind, scope: "col" }, span(title)));
  return table(thead(tr(titles)), tbody(rows.map((row) => tr({ key: keyOf(row) }, cellsOf(row)))));
}
