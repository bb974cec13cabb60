// The colours of assembly and source, by one pattern.
import { el } from "./tools.js";

const KINDS = {
  comment: /\/\/.*|\/\*.*?\*\/|(?<=^|\s); .*|(?<=^|\s)# .*|\[B[-\d]{6}:[^\]]*\]/,
  directive: /^!!\S+|(?<=^\s*)[.#][a-z]\w*\b(?!:)/,
  label: /^\s*[\w.$]+:(?!:)|@!?%?\w+/,
  word: /\bOp[A-Z]\w*|\b(?:[vs]|ds|global|buffer|flat|scratch)_\w+|(?<=^\s*(?:\[B[^\]]*\]\s*)?(?:\/\*\w+\*\/\s*)?(?:@\S+\s+)?)(?:[A-Z][A-Z\d_]+|[a-z]+(?=\.[a-z]\w*[.\s]))[\w.]*|(?<=^\s*(?:\/\*\w+\*\/\s*)?(?:\([W~f][^)]*\)\s*)?)[a-z][a-z\d.]*(?= +(?:\(\d|\(sat|[a-z_]\w*(?:\[[^\]]*\])?(?:[.:<][^\s,]*)?,))|\b(?:if|else|for|while|do|return|const|void|int|unsigned|float|double|long|bool|extern|asm\w*|__\w+__|kernel|global|local)\b/,
  register: /\b(?:U?R(?:\d+|Z)|U?P[\dT]|B\d+|SR_[\w.]+|[vsr]\d+|acc\d|f[01]\.[01]|(?:vcc|exec)(?:_lo|_hi)?)\b|\b[vs]\[\d+:\d+\]|%\w+/,
  number: /\b(?:0x[\da-f]+|\d+(?:\.\d+)?)\b/,
};
export const TOKEN = new RegExp(Object.entries(KINDS).map(([kind, it]) => `(?<${kind}>${it.source})`).join("|"), "g");
export const classOf = match => `t-${Object.keys(KINDS).find(kind => match.groups[kind] !== undefined)}`;

export function coloured(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    parts.push(text.slice(end, match.index), el("span", { className: classOf(match) }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}
