// The live tail. A topic may be far faster than a browser, so a busy one is sampled.

const TAIL_LINES = 100;
const TAIL_CHARACTERS = 400;

/** @type {{topic?: string, source?: EventSource, budget: number}} */
const tailing = { budget: 0 };

/** @param {?string} [text] @param {string} [base64] @returns {string} */
function readable(text, base64) {
  return (base64 === undefined ? text ?? "" : `base64:${base64}`).slice(0, TAIL_CHARACTERS);
}

/** @param {MessageEvent<string>} event */
function showRecord(event) {
  const record = /** @type {StoredRecord} */ (JSON.parse(event.data));
  byId("tail").prepend(make("li", {}, quiet(`${record.range}:${record.offset}`),
    make("span.key", {}, readable(record.key, record.key_base64)),
    make("span.value", {}, readable(record.value, record.value_base64))));
  byId("tail").children[TAIL_LINES]?.remove();
  if (--tailing.budget === 0) endTail("Sampling: too many records to show them all");
}

/** @param {string} why */
function endTail(why) {
  tailing.source?.close();
  byId("tail-state").textContent = why;
}

/** Tails a topic from now on, unless it is doing so already. Call it at every refresh. @param {string} [topic] */
function tail(topic) {
  const wasSampling = tailing.budget === 0 && topic === tailing.topic;
  tailing.budget = TAIL_LINES;
  if (topic !== tailing.topic) {
    endTail("");
    byId("tail").replaceChildren();
  }
  tailing.topic = topic;
  if (!topic || (tailing.source && tailing.source.readyState !== EventSource.CLOSED)) return;

  const token = sessionStorage.getItem("token");
  const query = new URLSearchParams({ from: "latest", limit: `${TAIL_LINES}`, ...(token && { access_token: token }) });
  const source = tailing.source = new EventSource(`${pathOf(topic)}/records?${query}`);
  source.addEventListener("open", () => wasSampling || (byId("tail-state").textContent = "Live"));
  source.addEventListener("error", () => byId("tail-state").textContent = "Reconnecting");
  source.addEventListener("message", showRecord);
  source.addEventListener("problem", (event) => endTail(JSON.parse(event.data).detail));
}
