// A double click, or a held Enter, counts as one press.
//
// It is not enough to disable a button while its action runs. The action may end between the two clicks, and the second
// then lands on whatever has taken the button's place. So the second is dropped here, before anything sees it.

export function ignoreRepeatedInput() {
  document.addEventListener("click", dropSecondClick, { capture: true });
  document.addEventListener("keydown", dropHeldEnter, { capture: true });
}

/** @param {MouseEvent} event */
function dropSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element)) return;
  const control = event.target.closest("button, a");
  // Paging changes nothing, and people click through pages quickly.
  if (!control || control.closest(".pager")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** @param {KeyboardEvent} event */
function dropHeldEnter(event) {
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
}
