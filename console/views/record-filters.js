// The form that says which records to show.

import { useLayoutEffect, useRef, useState } from "../core/preact.js";
import { STARTS, filtersFrom } from "../records/search.js";
import { choiceField, fieldsOf, textField, timeField, timeFrom } from "../ui/fields.js";
import { button, form } from "../ui/tags.js";

/** @import { Filters } from "../records/search.js" */

/** @param {{filters: Filters, onSearch: (filters: Filters) => void}} props */
export function RecordFilters({ filters, onSearch }) {
  const element = useRef(/** @type {?HTMLFormElement} */ (null));
  const [start, setStart] = useState(filters.start);

  // When the address changes, the fields go back to their defaults, which are the address's filters.
  useLayoutEffect(() => {
    element.current?.reset();
    setStart(filters.start);
  }, [JSON.stringify(filters)]);

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function onSubmit(event) {
    event.preventDefault();
    const fields = fieldsOf(event.currentTarget);
    onSearch(filtersFrom({ ...fields, time: timeFrom(fields.time ?? "") }));
  }

  const isOffset = start === "offset";
  const whole = /** @type {const} */ ({ type: "number", min: 0, required: isOffset });
  return form({ ref: element, class: "card filters", role: "search", onSubmit },
    choiceField("Start at", { name: "start", chosen: start, choices: STARTS, onChoose: setStart }),
    start === "time" && timeField("Local time", "time", filters.time),
    textField("Range", { name: "range", ...whole, defaultValue: filters.range, placeholder: isOffset ? "" : "all" }),
    isOffset && textField("Offset", { name: "offset", ...whole, defaultValue: filters.offset }),
    textField("Key is", { name: "key", defaultValue: filters.key, placeholder: "any" }),
    textField("Contains text", { name: "text", defaultValue: filters.text, placeholder: "in key, value or headers" }),
    button("Show"));
}
