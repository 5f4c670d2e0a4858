// The bytes of keys, values and headers, and how they are shown.

/** @import { RecordHeader, StoredRecord } from "../core/types.js" */

/** @typedef {{text?: string, base64?: string}} Content Text if it is UTF-8, and neither if it is absent. */

const HEX_LINE_BYTES = 16;
/** Control characters, and those that reorder the text around them. */
const INVISIBLE = /[\p{Cc}\p{Bidi_Control}]/gu;

/** @param {StoredRecord} record @returns {Content} */
export function keyOf(record) {
  return { text: record.key ?? undefined, base64: record.key_base64 };
}

/** @param {StoredRecord | RecordHeader} holder @returns {Content} */
export function valueOf(holder) {
  return { text: holder.value ?? undefined, base64: holder.value_base64 };
}

/** @param {StoredRecord} record @returns {Content[]} */
export function contentsOf(record) {
  const headers = record.headers.flatMap((header) => [{ text: header.name }, valueOf(header)]);
  return [keyOf(record), valueOf(record), ...headers];
}

/** About how much memory these take. @param {StoredRecord[]} records */
export function weightOf(records) {
  let weight = 0;
  for (const { text, base64 } of records.flatMap(contentsOf)) weight += (text ?? base64 ?? "").length;
  return weight;
}

/** @param {Content} content */
export function bytesOf({ text, base64 }) {
  if (base64 === undefined) return new TextEncoder().encode(text ?? "");
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index += 1) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** The start of some content, on one line. @param {Content} content @param {number} length */
export function preview({ text, base64 = "" }, length) {
  if (text !== undefined) {
    const start = text.slice(0, length).replace(INVISIBLE, escapeCharacter);
    return text.length > length ? `${start}…` : start;
  }
  // Four characters of base64 hold three bytes, which take nine characters as hex.
  const kept = base64.slice(0, Math.ceil(length / 9) * 4);
  const start = hex(bytesOf({ base64: kept }));
  return kept.length < base64.length ? `${start}…` : start;
}

/** @param {string} character */
function escapeCharacter(character) {
  if (character === "\n") return "\\n";
  if (character === "\t") return "\\t";
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

/** Lines of a position, 16 bytes in hex, and those of them that are ASCII. @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const lines = [];
  for (let start = 0; start < bytes.length; start += HEX_LINE_BYTES) {
    const line = bytes.subarray(start, start + HEX_LINE_BYTES);
    const position = start.toString(16).padStart(6, "0");
    const ascii = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${position}  ${hex(line).padEnd(HEX_LINE_BYTES * 3)} ${ascii}`);
  }
  return lines.join("\n");
}
