// Keeping the page fresh, and what its buttons do.

const REFRESH_MILLIS = 1000;
const NOTICE_MILLIS = 8000;

const signIn = /** @type {HTMLDialogElement} */ (byId("sign-in"));
let noticeUntil = 0;
/** Ends the pause before the next refresh. */
let hurry = () => {};

/** @param {unknown} error @param {number} millis How long to show it, at least. */
function showError(error, millis) {
  if (error instanceof Refusal && error.status === 401) {
    if (!signIn.open) signIn.showModal();
    return;
  }
  if (error instanceof Refusal) {
    byId("notice").replaceChildren(error.message);
  } else {
    const links = (cluster?.nodes ?? []).filter((node) => node.alive && node.http !== location.host)
      .map((node) => make("a", { href: `${location.protocol}//${node.http}/${location.hash}` }, node.name));
    byId("notice").replaceChildren(`This node does not answer.${links.length ? " Every node has this console:" : ""}`, ...links);
    showHealth("bad", "No answer");
  }
  byId("notice").hidden = false;
  noticeUntil = performance.now() + millis;
}

/** @param {() => Promise<unknown>} action */
async function act(action) {
  noticeUntil = 0;
  await action().catch((error) => showError(error, NOTICE_MILLIS));
  hurry();
}

/** @param {Element} parent A form, or what holds one. @param {(fields: Record<string, string>) => Promise<unknown>} action */
function onSubmit(parent, action) {
  parent.addEventListener("submit", (event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.target);
    const fields = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
    act(() => action(fields).then(() => form.reset()));
  });
}

onSubmit(signIn, async ({ token }) => {
  // What a header cannot carry is no token, and is asked for again.
  sessionStorage.setItem("token", token.trim().replace(/[^ -~]/g, "?"));
  signIn.close();
});
onSubmit(byId("create"), async ({ topic, ranges }) => {
  await request("PUT", pathOf(topic.trim()), { ranges: Number(ranges) });
  location.hash = topic.trim();
});
onSubmit(byId("send"), ({ key, value }) =>
  request("POST", `${pathOf(chosen.topic)}/records`, { records: [{ key: key || null, value }] }));
byId("ranges").addEventListener("click", (event) => {
  const action = /** @type {HTMLElement} */ (event.target).dataset.action;
  if (action) act(() => request("POST", `${pathOf(chosen.topic)}/${action}`));
});
addEventListener("hashchange", () => hurry());

async function refresh() {
  await refreshCluster().catch((error) => {
    // A token for some topics sees those, and nothing of the cluster.
    if (!(error instanceof Refusal && error.status === 403)) throw error;
    showHealth("", "Topics only");
  });
  await Promise.all([refreshTopics(), refreshLoad()]);
  if (performance.now() >= noticeUntil) byId("notice").hidden = true;
}

async function keepFresh() {
  for (;;) {
    const hurried = new Promise((resolve) => hurry = () => resolve(undefined));
    if (!document.hidden && !signIn.open) await refresh().catch((error) => showError(error, 0));
    await Promise.race([hurried, new Promise((resolve) => setTimeout(resolve, REFRESH_MILLIS))]);
  }
}

keepFresh();
