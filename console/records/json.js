// Lays out JSON by changing only its white space.
//
// Parsing it and writing it again would round 12345678901234567890, turn 1.0 into 1, and reorder or drop keys.

const INDENT = "  ";
/** The start of a string, an empty object or array, punctuation, or a number or word. */
const TOKEN = /"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/**
 * @param {string} source @param {number} maxLength
 * @returns {?{text: string, isCut: boolean}} Null unless `source` is a JSON object or array.
 */
export function layOutJson(source, maxLength) {
  if (!isStructured(source)) return null;
  let text = "";
  let depth = 0;
  for (const token of tokensOf(source)) {
    if (token === "{" || token === "[") {
      depth += 1;
      text += token + newLine(depth);
    } else if (token === "}" || token === "]") {
      depth -= 1;
      text += newLine(depth) + token;
    } else if (token === ",") {
      text += token + newLine(depth);
    } else {
      text += token === ":" ? ": " : token;
    }
    if (text.length > maxLength) return { text: text.slice(0, maxLength), isCut: true };
  }
  return { text, isCut: false };
}

/** @param {number} depth */
function newLine(depth) {
  return `\n${INDENT.repeat(depth)}`;
}

/** @param {string} source */
function isStructured(source) {
  try {
    const value = JSON.parse(source);
    return typeof value === "object" && value !== null;
  } catch {
    return false;
  }
}

/** @param {string} source Valid JSON. */
function* tokensOf(source) {
  const pattern = new RegExp(TOKEN);
  for (let match = pattern.exec(source); match; match = pattern.exec(source)) {
    // A pattern for a whole string would run out of stack on one of some megabytes.
    if (match[0] === '"') pattern.lastIndex = endOfString(source, match.index);
    yield source.slice(match.index, pattern.lastIndex);
  }
}

/** @param {string} source @param {number} opening The place of the string's first quote. */
function endOfString(source, opening) {
  let index = opening + 1;
  while (source[index] !== '"') index += source[index] === "\\" ? 2 : 1;
  return index + 1;
}
