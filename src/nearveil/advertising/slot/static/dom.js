// All that the slot shows is built here from nodes and text. No string is ever parsed as HTML.

import css from "./style.js";

const sheet = new CSSStyleSheet();
sheet.replaceSync(css);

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

export function button(text, onclick, kind = "button") {
  return Object.assign(make(kind, text), { type: "button", onclick });
}
