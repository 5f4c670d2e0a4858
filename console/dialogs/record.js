// One record, whole: its value, key, headers and times.

import { useConsole } from "../core/context.js";
import { number, size } from "../core/format.js";
import { h, useMemo, useState } from "../core/preact.js";
import { bytesOf, hexDump, keyOf, preview, valueOf } from "../records/content.js";
import { layOutJson } from "../records/json.js";
import { Dialog } from "../ui/dialog.js";
import { actionButton, facts, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { button, code, div, footer, h3, p, pre } from "../ui/tags.js";

/** @import { RecordHeader, StoredRecord } from "../core/types.js" */
/** @import { Content } from "../records/content.js" */

/** A browser lays out much more than these only slowly. A download has the rest. */
const MAX_TEXT_CHARACTERS = 100_000;
const MAX_HEX_BYTES = 16_384;
const MAX_HEADERS = 100;
const MAX_HEADER_CHARACTERS = 2000;
const DOWNLOAD_MILLIS = 60_000;

/** @param {{topic: string, record: StoredRecord}} props */
export function RecordDialog({ topic, record }) {
  const { showDialog } = useConsole();
  const fileName = `${topic}-${record.range}-${record.offset}`;
  const content = [
    div({ class: "stack" },
      facts([["Appended", code(record.append_time)], ["Timestamp", code(record.timestamp)]]),
      h(ContentView, { title: "Key", content: keyOf(record), fileName: `${fileName}.key`, absent: "It has no key." }),
      h(ContentView, { title: "Value", content: valueOf(record), fileName, absent: "It has no value: a tombstone." }),
      record.headers.length > 0 && headerList(record.headers)),
    footer(
      actionButton("Download as JSON", () => download(JSON.stringify(record), `${fileName}.json`)),
      actionButton("Close", () => showDialog(null), { kind: "primary" })),
  ];
  return h(Dialog, { title: `Offset ${record.offset} of range ${record.range} in ${topic}`, isWide: true, content });
}

/** @param {{title: string, content: Content, fileName: string, absent: string}} props */
function ContentView({ title, content, fileName, absent }) {
  const bytes = useMemo(() => bytesOf(content), [content.text, content.base64]);
  const forms = useMemo(() => formsOf(content.text, bytes), [bytes]);
  const [chosen, setChosen] = useState(0);
  if (content.text === undefined && content.base64 === undefined) return div(h3(title), p(quiet(absent)));

  const switches = forms.map(({ name }, index) => {
    const onClick = () => setChosen(index);
    return button({ type: "button", class: "small", "aria-pressed": index === chosen, onClick }, name);
  });
  const save = actionButton("Download", () => download(bytes, fileName), { kind: "small", about: title.toLowerCase() });
  const { text, isCut } = forms[chosen];
  return div({ role: "group", "aria-label": title },
    div({ class: "content-header" }, h3(title), quiet(size(bytes.length)), div({ class: "actions" }, switches, save)),
    pre({ tabIndex: 0 }, text),
    isCut && p(quiet("Only the start is shown. Download it to see the rest.")));
}

/** The ways to show some content, the best first. @param {string | undefined} text @param {Uint8Array} bytes */
function formsOf(text, bytes) {
  const forms = [];
  if (text !== undefined) {
    const json = layOutJson(text, MAX_TEXT_CHARACTERS);
    if (json) forms.push({ name: "JSON", ...json });
    forms.push({ name: "Text", text: text.slice(0, MAX_TEXT_CHARACTERS), isCut: text.length > MAX_TEXT_CHARACTERS });
  }
  forms.push({ name: "Hex", text: hexDump(bytes.subarray(0, MAX_HEX_BYTES)), isCut: bytes.length > MAX_HEX_BYTES });
  return forms;
}

/** @param {RecordHeader[]} headers */
function headerList(headers) {
  // Two headers may have the same name.
  const rows = headers.slice(0, MAX_HEADERS).map((header, index) => ({ ...header, index }));
  const rest = headers.length - rows.length;
  return div(
    h3("Headers"),
    dataTable(rows, (row) => row.index, [
      { title: "Name", kind: "wide", cell: ({ name }) => code(preview({ text: name }, MAX_HEADER_CHARACTERS)) },
      { title: "Value", kind: "wide", cell: (header) => code(preview(valueOf(header), MAX_HEADER_CHARACTERS)) },
    ]),
    rest > 0 && p(quiet(`${number(rest)} more are in the download.`)));
}

/** @param {BlobPart} data @param {string} fileName */
function download(data, fileName) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_MILLIS);
}
