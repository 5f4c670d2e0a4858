// Sending one record.

import { invalid, send, topicPath } from "../core/api.js";
import { actionDialog } from "../ui/dialog.js";
import { checkField, textArea, textField } from "../ui/fields.js";

/** @import { Produced } from "../core/types.js" */

/** @param {string} topic */
export function sendRecord(topic) {
  return actionDialog({
    title: `Send a record to ${topic}`,
    body: [
      textField("Key", { name: "key", placeholder: "none" }),
      textArea("Value", { name: "value", rows: 6 }),
      textArea("Headers", { name: "headers", rows: 2, placeholder: "name: value" }, "One a line"),
      checkField("Send no value: a tombstone, which deletes the key from a compacted topic", "tombstone"),
    ],
    verb: "Send",
    async run({ key, value, headers, tombstone }) {
      if (tombstone && value !== "") throw invalid("a tombstone has no value");
      const record = { key: key || null, value: tombstone ? null : value, headers: parseHeaders(headers) };
      /** @type {{body: Produced}} */
      const { body } = await send("POST", `${topicPath(topic)}/records`, { records: [record] });
      const [{ range, first_offset: offset }] = body.appended;
      return { notice: `Stored in ${topic}, at offset ${offset} of range ${range}.` };
    },
  });
}

/** @param {string} text */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim() !== "");
  return lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 0) throw invalid(`the header "${line}" has no colon after its name`);
    return { name: line.slice(0, colon).trim(), value: line.slice(colon + 1).trim() };
  });
}
