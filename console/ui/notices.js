// Short messages about what an action did. A success goes by itself, and a failure stays until it is dismissed.

import { useCallback, useRef, useState } from "../core/preact.js";
import { actionButton } from "./parts.js";
import { div, span } from "./tags.js";

/** @import { Notice } from "../core/context.js" */

const SUCCESS_MILLIS = 6000;
const MAX_NOTICES = 3;

export function useNotices() {
  const [notices, setNotices] = useState(/** @type {(Notice & {id: number})[]} */ ([]));
  const lastId = useRef(0);

  /** @param {number} id */
  function dismiss(id) {
    setNotices((shown) => shown.filter((notice) => notice.id !== id));
  }

  const notify = useCallback((/** @type {Notice} */ notice) => {
    lastId.current += 1;
    const id = lastId.current;
    setNotices((shown) => {
      const failures = shown.filter(({ tone }) => tone === "bad");
      return [...failures, { ...notice, id }].slice(-MAX_NOTICES);
    });
    if (notice.tone === "good") setTimeout(() => dismiss(id), SUCCESS_MILLIS);
  }, []);

  const items = notices.map(({ id, tone, text }) => {
    const close = actionButton("Dismiss", () => dismiss(id), { kind: "small" });
    return div({ key: id, class: `notice ${tone}` }, span(text), close);
  });
  return { notify, noticeList: div({ class: "notices", role: "status" }, items) };
}
