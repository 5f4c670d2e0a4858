// Creating, changing and deleting topics, and changing their ranges.

import { topicLink } from "../core/address.js";
import { send, topicPath } from "../core/api.js";
import { exactSize } from "../core/format.js";
import { actionDialog } from "../ui/dialog.js";
import { checkField, choiceField, textField } from "../ui/fields.js";
import { div, p } from "../ui/tags.js";

/** @import { Settings, Topic } from "../core/types.js" */
/** @import { Fields } from "../ui/fields.js" */

const LAYOUTS = { ranges: "Ranges, which can split and merge", partitions: "Fixed partitions, as Kafka has" };
const COMPACT_TITLE = "Compact: keep only the last record of each key";

const RANGE_CHANGES = {
  Seal: { done: "Sealed", effect: "Its active segment is sealed, and a new one takes its records." },
  Split: { done: "Split", effect: "It closes, and two new ranges take half of its keys each. Its records stay." },
  Merge: { done: "Merged", effect: "It and its other half close, and one new range takes the keys of both." },
};

/** @param {string} prefix What the token's topics must start with. */
export function createTopic(prefix) {
  return actionDialog({
    title: "New topic",
    body: [
      textField("Name", { name: "topic", required: true, defaultValue: prefix }, "Letters, digits, and . _ -"),
      choiceField("Divided into", { name: "layout", chosen: "ranges", choices: LAYOUTS }),
      div({ class: "pair" },
        textField("How many", { name: "count", type: "number", min: 1, required: true, defaultValue: "1" }),
        textField("Replicas", { name: "replicas", type: "number", min: 1, required: true, defaultValue: "3" })),
      checkField(COMPACT_TITLE, "compact"),
    ],
    verb: "Create",
    async run(fields) {
      const name = fields.topic.trim();
      const settings = {
        [fields.layout]: Number(fields.count),
        replicas: Number(fields.replicas),
        compact: fields.compact ? true : undefined,
      };
      const { status } = await send("PUT", topicPath(name), settings);
      return { notice: status === 201 ? `Created ${name}.` : `${name} already exists.`, goTo: topicLink(name) };
    },
  });
}

/** @param {Topic} topic */
export function changeSettings({ name, settings }) {
  const before = asFields(settings);

  /** @param {string} title @param {string} setting @param {string} [placeholder] What it means to leave it empty. */
  function field(title, setting, placeholder) {
    return textField(title, { name: setting, defaultValue: before[setting], placeholder, required: !placeholder });
  }

  return actionDialog({
    title: `Change the settings of ${name}`,
    body: [
      p({ class: "quiet" }, "Sizes read like 256MiB, and ages like 7d. A lower retention deletes records for good."),
      div({ class: "pair" }, field("Replicas", "replicas"), before.partitions && field("Partitions", "partitions")),
      div({ class: "pair" },
        field("Retention by age", "retention_age", "no limit"),
        field("Retention by size", "retention_bytes", "no limit")),
      div({ class: "pair" }, field("Segment age", "segment_age"), field("Segment size", "segment_bytes")),
      checkField(COMPACT_TITLE, "compact", settings.compact),
      div({ class: "pair" }, field("Compact after", "compact_after"), field("Tombstone age", "tombstone_age")),
    ],
    verb: "Save",
    async run(fields) {
      const changes = changedSettings(before, fields);
      if (Object.keys(changes).length === 0) return { notice: `No setting of ${name} was changed.` };
      await send("PATCH", topicPath(name), changes);
      return { notice: `Saved the settings of ${name}.` };
    },
  });
}

/** @param {Settings} settings @returns {Fields} */
function asFields(settings) {
  return {
    replicas: String(settings.replicas),
    partitions: String(settings.partitions ?? ""),
    retention_age: settings.retention_age ?? "",
    retention_bytes: settings.retention_bytes === null ? "" : exactSize(settings.retention_bytes),
    segment_age: settings.segment_age,
    segment_bytes: exactSize(settings.segment_bytes),
    compact: settings.compact ? "on" : "",
    compact_after: settings.compact_after ?? "",
    tombstone_age: settings.tombstone_age ?? "",
  };
}

/**
 * Only what the user edited, so as not to undo what someone else has changed since.
 * @param {Fields} before @param {Fields} after
 */
function changedSettings(before, after) {
  /** @type {Record<string, string | number | boolean | null>} */
  const changes = {};
  for (const setting of Object.keys(before)) {
    const text = (after[setting] ?? "").trim();
    if (text !== before[setting]) changes[setting] = settingFrom(setting, text);
  }
  return changes;
}

/** @param {string} setting @param {string} text */
function settingFrom(setting, text) {
  if (setting === "compact") return text !== "";
  if (text === "") return null;
  return /^\d+$/.test(text) ? Number(text) : text;
}

/** @param {string} topic */
export function deleteTopic(topic) {
  return actionDialog({
    title: `Delete ${topic}`,
    body: p("Its records and its groups are deleted with it. This cannot be undone."),
    verb: "Delete",
    isDestructive: true,
    nameToType: topic,
    async run() {
      await send("DELETE", topicPath(topic));
      return { notice: `Deleted ${topic}.`, goTo: "#/topics" };
    },
  });
}

/** @param {string} topic @param {number} range @param {keyof typeof RANGE_CHANGES} verb */
export function changeRange(topic, range, verb) {
  const { done, effect } = RANGE_CHANGES[verb];
  return actionDialog({
    title: `${verb} range ${range} of ${topic}`,
    body: p(effect),
    verb,
    async run() {
      await send("POST", `${topicPath(topic)}/ranges/${range}/${verb.toLowerCase()}`);
      return { notice: `${done} range ${range} of ${topic}.` };
    },
  });
}
