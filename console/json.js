// JSON without loss. `JSON.parse` rounds 64-bit integers and reorders names that look like numbers.

/** A number as it was spelled. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

/** @typedef {string | boolean | null | Digits | Json[] | Map<string, Json>} Json */

const WORD = /[\w.+-]+/y;
const LITERALS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);

/**
 * Reads JSON that weir wrote, and so checks no more than it takes to stop on other text.
 * @param {string} text
 * @returns {Json}
 */
export function parse(text) {
  let at = 0;

  function peek() {
    while (at < text.length && " \t\r\n,:".includes(text[at])) at++;
    return text[at];
  }

  /** @param {number} quote */
  function isEscaped(quote) {
    let start = quote;
    while (text[start - 1] === "\\") start--;
    return (quote - start) % 2 === 1;
  }

  /** @returns {string} */
  function string() {
    const start = at;
    do at = text.indexOf('"', at + 1);
    while (at > 0 && isEscaped(at));
    return JSON.parse(text.slice(start, ++at));
  }

  /** @returns {Json} */
  function value() {
    const first = peek();
    if (first === '"') return string();
    if (first === "[") {
      const items = [];
      for (at++; peek() !== "]";) items.push(value());
      at++;
      return items;
    }
    if (first === "{") {
      const members = new Map();
      for (at++; peek() !== "}";) members.set(string(), value());
      at++;
      return members;
    }
    WORD.lastIndex = at;
    const word = WORD.exec(text)?.[0];
    if (!word) throw new SyntaxError("the answer is not JSON");
    at += word.length;
    const literal = LITERALS.get(word);
    return literal === undefined ? new Digits(word) : literal;
  }

  return value();
}

/**
 * Ordinary values, with a `bigint` for each integer that a number cannot hold.
 * @param {Json} json
 * @returns {any}
 */
export function plain(json) {
  if (json instanceof Digits) {
    const number = Number(json.text);
    return /^-?\d+$/.test(json.text) && !Number.isSafeInteger(number) ? BigInt(json.text) : number;
  }
  if (json instanceof Map) {
    return Object.fromEntries([...json].map(([name, member]) => [name, plain(member)]));
  }
  return Array.isArray(json) ? json.map(plain) : json;
}

/**
 * Takes ordinary values too. A member that is undefined is left out.
 * @param {unknown} json
 * @param {(scalar: unknown) => string} spell for text, booleans, null and ordinary numbers
 * @returns {string}
 */
export function stringify(json, spell = JSON.stringify) {
  if (json instanceof Digits || typeof json === "bigint") return String(json);
  if (typeof json !== "object" || json === null) return spell(json);
  if (Array.isArray(json)) return `[${json.map((item) => stringify(item, spell)).join(",")}]`;
  const members = (json instanceof Map ? [...json] : Object.entries(json))
    .filter(([, item]) => item !== undefined)
    .map(([name, item]) => `${JSON.stringify(name)}:${stringify(item, spell)}`);
  return `{${members.join(",")}}`;
}
