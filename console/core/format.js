// Figures and times as people read them.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @param {number} value */
export function number(value) {
  return Math.round(value).toLocaleString("en-US");
}

/** @param {number} count @param {string} one @param {string} [many] */
export function counted(count, one, many = `${one}s`) {
  return `${number(count)} ${count === 1 ? one : many}`;
}

/** @param {number} bytes */
export function size(bytes) {
  let value = bytes;
  let unit = 0;
  while (value >= 1024 && unit < SIZE_UNITS.length - 1) {
    value /= 1024;
    unit += 1;
  }
  const decimals = unit > 0 && value < 100 ? 1 : 0;
  return `${value.toFixed(decimals)} ${SIZE_UNITS[unit]}`;
}

/** A size that the API reads back to the same number of bytes. @param {number} bytes */
export function exactSize(bytes) {
  let value = bytes;
  let unit = 0;
  while (value > 0 && value % 1024 === 0 && unit < SIZE_UNITS.length - 1) {
    value /= 1024;
    unit += 1;
  }
  return `${value}${SIZE_UNITS[unit]}`;
}

/**
 * A figure that is only a lower bound unless it is `complete`. "At least 0" says nothing, so that is "unknown".
 * @param {number} value @param {boolean} complete @param {(value: number) => string} [write]
 */
export function bounded(value, complete, write = number) {
  if (complete) return write(value);
  return value > 0 ? `at least ${write(value)}` : "unknown";
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86_400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** Local time, with its date unless that is today's. @param {string | Date} time */
export function clock(time) {
  const date = new Date(time);
  // Swedish writes dates and times as ISO 8601 does.
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString("sv-SE") : date.toLocaleString("sv-SE");
}

/** A node's clause, such as an error's detail, as a sentence. @param {string} clause */
export function sentence(clause) {
  // A clause may start with a name, such as n1 or retention_age, whose case must stay.
  const startsWithWord = /^(the|a|an|no|it|its|this|there|too) /.test(clause);
  const text = startsWithWord ? clause[0].toUpperCase() + clause.slice(1) : clause;
  return text.endsWith(".") ? text : `${text}.`;
}
