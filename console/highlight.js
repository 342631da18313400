// Colours code, well enough for SQL and for the snippets.

import { span } from "./dom.js";

const SQL_WORDS = `all and as asc between by case cast changes cross desc distinct else emit end
  except exists explain false from full group having ilike in inner intersect interval is join left
  like limit not null offset on or order outer over partition right select then true union using
  values when where with`.split(/\s+/);
const SCRIPT_WORDS = `as async await const curl for function if import in let new of throw
  with`.split(/\s+/);

const GRAMMARS = {
  sql: new RegExp(
    String.raw`(?<comment>--.*)|(?<string>'[^']*'?)|"[^"]*"|(?<number>\b\d+(?:\.\d+)?\b)` +
      String.raw`|(?<keyword>(?<!\.)\b(?:${SQL_WORDS.join("|")})\b)`,
    "gi",
  ),
  script: new RegExp(
    String.raw`(?<string>'[^']*'|"(?:[^"\\]|\\.)*")|(?<keyword>\b(?:${SCRIPT_WORDS.join("|")})\b)`,
    "g",
  ),
};

/**
 * @param {string} code
 * @param {keyof typeof GRAMMARS} grammar
 */
export function highlight(code, grammar) {
  const fragment = document.createDocumentFragment();
  let done = 0;
  for (const match of code.matchAll(GRAMMARS[grammar])) {
    const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0];
    if (!kind) continue;
    fragment.append(code.slice(done, match.index), span(kind, match[0]));
    done = match.index + match[0].length;
  }
  fragment.append(code.slice(done));
  return fragment;
}
