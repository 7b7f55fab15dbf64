// All that the slot shows is built here from nodes and text. No tag is ever parsed as HTML.

import { css } from "./style.js";

const REPEAT_MS = 500;
const REPEAT_PIXELS = 24;

const sheet = new CSSStyleSheet();
sheet.replaceSync(css);

let policy, lastPress;

export function shadowOf(host) {
  const root = host.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [sheet];
  return root;
}

// `kind` is a tag and perhaps a class, as in "p.note". Children that are false or "" are skipped.
export function make(kind, ...children) {
  const [tag, className] = kind.split(".");
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function button(text, act, kind = "button") {
  const onclick = (event) => void (isRepeat(event) || act());
  return Object.assign(make(kind, text), { type: "button", onclick });
}

// Whether a click is the second of a double click or tap. By then, another control may lie there.
export function isRepeat({ detail, timeStamp, screenX, screenY }) {
  const last = lastPress;
  lastPress = { timeStamp, screenX, screenY };
  const isNear = last && Math.hypot(screenX - last.screenX, screenY - last.screenY) < REPEAT_PIXELS;
  return detail > 1 || Boolean(isNear && timeStamp - last.timeStamp < REPEAT_MS);
}

// The policy for Trusted Types. It is given only the worker's address, and text that has no tag.
export function trusted() {
  const rules = { createScriptURL: String, createHTML: String };
  return (policy ??= self.trustedTypes?.createPolicy("nearveil", rules) ?? rules);
}

export function warn(error) {
  console.warn(`nearveil: ${error.message}`);
}
