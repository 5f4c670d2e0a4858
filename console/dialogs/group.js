// Resetting and deleting a group. A reset is tried first without effect, and then sets exactly the positions shown.

import { get, groupPath, send } from "../core/api.js";
import { bounded, counted, number } from "../core/format.js";
import { useState } from "../core/preact.js";
import { actionDialog } from "../ui/dialog.js";
import { choiceField, textField, timeField, timeFrom } from "../ui/fields.js";
import { callout, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { div, p, strong } from "../ui/tags.js";

/** @import { Group, Position } from "../core/types.js" */
/** @import { Fields } from "../ui/fields.js" */

const TARGETS = {
  earliest: "The oldest record",
  latest: "The end, after the newest record",
  time: "A time",
  offset: "An offset in one range",
};

/**
 * What a reset does in one range.
 * @typedef {object} Move
 * @property {number} range
 * @property {?number} from Null if the group has no position there.
 * @property {number} to
 * @property {number} skipped
 * @property {number} replayed
 * @property {boolean} complete
 */

/** @param {{topic: string, group: string}} props */
export function ResetGroup({ topic, group }) {
  const [target, setTarget] = useState("earliest");
  const whole = /** @type {const} */ ({ type: "number", min: 0, required: true, defaultValue: "0" });
  return actionDialog({
    title: `Reset ${group} on ${topic}`,
    body: [
      choiceField("Move to", { name: "target", chosen: target, choices: TARGETS, onChoose: setTarget }),
      target === "time" && timeField("Local time", "time"),
      target === "offset" && div({ class: "pair" },
        textField("Range", { name: "range", ...whole }),
        textField("Offset", { name: "offset", ...whole })),
      p(quiet("Nothing changes until you have seen what this would skip or replay.")),
    ],
    verb: "Preview",
    changesNothing: true,
    async run(fields) {
      const path = groupPath(topic, group);
      /** @type {Group} */
      const before = await get(path);
      /** @type {{body: Group}} */
      const { body: after } = await send("PUT", `${path}/position`, { ...destination(fields), dry_run: true });
      const isOneRange = fields.target === "offset";
      const positions = after.positions.filter(({ range }) => !isOneRange || range === Number(fields.range));
      const moves = positions.map((position) => moveTo(position, before));
      return { next: confirmReset(topic, group, moves, before.members.length) };
    },
  });
}

/** @param {Fields} fields */
function destination({ target, time, range, offset }) {
  if (target === "offset") return { positions: [{ range: Number(range), offset: Number(offset) }] };
  return { from: target === "time" ? timeFrom(time) : target };
}

/** @param {Position} after @param {Group} group As it is now. @returns {Move} */
function moveTo(after, group) {
  const before = group.positions.find(({ range }) => range === after.range);
  const complete = after.complete && before?.complete !== false;
  const from = before?.offset ?? null;
  const move = { range: after.range, from, to: after.offset, skipped: 0, replayed: 0, complete };
  if (!before) return { ...move, complete: false };
  if (before.offset === after.offset) return { ...move, complete: true };
  if (!complete) return move;

  // Lags count records, which offsets do not after compaction. Records that came between the two answers are no change.
  const arrived = after.end_offset - before.end_offset;
  const change = after.lag - arrived - before.lag;
  return { ...move, skipped: Math.max(0, -change), replayed: Math.max(0, change) };
}

/** @param {Move} move */
function effectOf({ skipped, replayed, complete }) {
  if (!complete) return "unknown";
  if (skipped > 0) return `skips ${number(skipped)}`;
  return replayed > 0 ? `replays ${number(replayed)}` : quiet("none");
}

/** @param {Move[]} moves */
function summarize(moves) {
  const complete = moves.every((move) => move.complete);
  const skipped = moves.reduce((sum, move) => sum + move.skipped, 0);
  const replayed = moves.reduce((sum, move) => sum + move.replayed, 0);
  return `Records skipped: ${bounded(skipped, complete)}. Records replayed: ${bounded(replayed, complete)}.`;
}

/** @param {string} topic @param {string} group @param {Move[]} moves @param {number} members */
function confirmReset(topic, group, moves, members) {
  const table = dataTable(moves, (move) => move.range, [
    { title: "Range", cell: ({ range }) => `Range ${range}` },
    { title: "From", kind: "number", cell: ({ from }) => (from === null ? "none" : number(from)) },
    { title: "To", kind: "number", cell: ({ to }) => number(to) },
    { title: "Effect", kind: "number", cell: effectOf },
  ]);
  const running = `It has ${counted(members, "member")}. What is committed after this preview is replayed too.`;
  return actionDialog({
    title: `Reset ${group} on ${topic}`,
    body: [
      p(strong(summarize(moves))),
      members > 0 && callout("warn", running),
      div({ class: "scroll", tabIndex: 0, role: "group", "aria-label": "Positions" }, table),
    ],
    verb: "Reset",
    isDestructive: true,
    async run() {
      const positions = moves.map(({ range, to }) => ({ range, offset: to }));
      await send("PUT", `${groupPath(topic, group)}/position`, { positions });
      return { notice: `Reset ${group} on ${topic}.` };
    },
  });
}

/** @param {string} topic @param {string} group */
export function deleteGroup(topic, group) {
  return actionDialog({
    title: `Delete ${group} on ${topic}`,
    body: p("Its positions in this topic are forgotten. The records stay."),
    verb: "Delete",
    isDestructive: true,
    async run() {
      await send("DELETE", groupPath(topic, group));
      return { notice: `Deleted ${group} on ${topic}.`, goTo: "#/groups" };
    },
  });
}
