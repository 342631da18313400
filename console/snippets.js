// A request as code that runs as it is. A key is read from WEIR_KEY, and never written out.

import { storedKey } from "./api.js";
import { div, fill, h } from "./dom.js";
import { highlight } from "./highlight.js";
import { Digits, stringify } from "./json.js";
import { copyButton, openDialog, segments } from "./widgets.js";

/** @typedef {{url: string, options: object, needsKey: boolean}} Call */

const NDJSON = "application/x-ndjson";
const CURL_KEY = '-H "Authorization: Bearer $WEIR_KEY"';

/** @param {string} path */
const absolute = (path) => new URL(path, location.origin + location.pathname).href;

/** @param {string} text */
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {(string | false)[]} parts */
const command = (parts) => parts.filter(Boolean).join(" \\\n  ");

/** @param {unknown} scalar */
function inPython(scalar) {
  if (typeof scalar === "boolean") return scalar ? "True" : "False";
  return scalar === null ? "None" : JSON.stringify(scalar);
}

/**
 * JavaScript would round a long number, which weir also takes as text.
 * @param {unknown} value
 * @returns {unknown}
 */
function withoutRounding(value) {
  if (value instanceof Digits) return /\d{16}/.test(value.text) ? value.text : value;
  if (Array.isArray(value)) return value.map(withoutRounding);
  if (!(value instanceof Map)) return value;
  return new Map([...value].map(([name, member]) => [name, withoutRounding(member)]));
}

/**
 * @param {object} options
 * @param {string} indent
 * @param {(value: unknown) => string} write
 */
function literal(options, indent, write) {
  const members = Object.entries(options).map(
    ([name, value]) => `${indent}"${name}": ${write(value)},\n`,
  );
  return `{\n${members.join("")}}`;
}

/** @param {Call} call */
function curl({ url, options, needsKey }) {
  return command([
    `curl -N ${shellQuoted(url)}`,
    `-H 'Accept: ${NDJSON}'`,
    needsKey && CURL_KEY,
    `-d ${shellQuoted(stringify(options))}`,
  ]);
}

/** @param {Call} call */
function python({ url, options, needsKey }) {
  const key = 'headers["Authorization"] = "Bearer " + os.environ["WEIR_KEY"]\n';
  return `import json
${needsKey ? "import os\n" : ""}import urllib.request

url = ${JSON.stringify(url)}
options = ${literal(options, "    ", (value) => stringify(value, inPython))}
headers = {"Accept": "${NDJSON}"}
${needsKey ? key : ""}
request = urllib.request.Request(url, json.dumps(options).encode(), headers)
with urllib.request.urlopen(request) as response:
    for line in response:
        if line.strip():
            event = json.loads(line)
            print(json.dumps(event), flush=True)`;
}

/** @param {Call} call */
function javaScript({ url, options, needsKey }) {
  const key = 'headers.Authorization = "Bearer " + process.env.WEIR_KEY;\n';
  return `const url = ${JSON.stringify(url)};
const options = ${literal(options, "  ", (value) => stringify(withoutRounding(value)))};
const headers = { Accept: "${NDJSON}" };
${needsKey ? key : ""}
async function main() {
  const body = JSON.stringify(options);
  const response = await fetch(url, { method: "POST", headers, body });
  if (!response.ok) throw new Error(await response.text());
  let unfinished = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (unfinished + text).split("\\n");
    unfinished = lines.pop();
    for (const line of lines) console.log(line.trim());
  }
}

main();`;
}

const LANGUAGES = {
  curl: { write: curl, needs: "Runs in a POSIX shell." },
  Python: { write: python, needs: "Needs only Python 3." },
  JavaScript: { write: javaScript, needs: "Runs in Node.js 18 or later." },
};

/**
 * @param {Stream} stream
 * @param {Record<string, unknown>} options
 */
export function openSnippets(stream, options) {
  const call = { url: absolute(`v2/${stream.name}`), options, needsKey: storedKey() !== null };
  const code = h("pre", { class: "code", tabindex: 0, "aria-label": "Code" });
  const note = h("p", { class: "note" });

  /** @param {keyof typeof LANGUAGES} language */
  function choose(language) {
    const { write, needs } = LANGUAGES[language];
    fill(code, highlight(write(call), "script"));
    const key = call.needsKey && " Put your key in the variable WEIR_KEY first.";
    fill(note, needs, key, "last" in options && " It starts with the newest events as it runs.");
  }

  choose("curl");
  const languages = segments("Language", ["curl", "Python", "JavaScript"], "curl", choose);
  const copy = copyButton("Copy", () => code.textContent);
  openDialog("This request as code", "wide", div("row spread", languages, copy), code, note);
  languages.querySelector("input")?.focus();
}

/** @param {string} stream */
export function publishExample(stream) {
  return command([
    `curl ${shellQuoted(absolute(`api/streams/${stream}/events`))}`,
    storedKey() !== null && CURL_KEY,
    `-d '{"name": "Hello"}'`,
  ]);
}
