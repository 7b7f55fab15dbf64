// Turns a record's field into plain text, without the HTML and escapes of shops' exports.
//
// No parser sees the tags. Even one that loads nothing reports their styles to the page's
// Content-Security-Policy, and that request would depend on the ad.

import { trusted } from "./dom.js";

// Prose has angle brackets too, as in Vec<String>, but it does not close them or set attributes.
const IS_HTML = /<\/[a-z][\w:-]*\s*>|<(?:[bh]r|p|li|div|[ou]l|h[1-6])\s*\/?>|<!--|<[a-z][\w:-]*\s+[\w:-]+\s*=/i;
const UNSEEN = /<!--.*?(?:-->|$)|<(style|script|template|noscript|svg|xml)\b.*?(?:<\/\1\s*>|$)/gis;
const INLINE_TAG = /<\/?(?:[abiu]|em|strong|span|font|su[bp]|small)(?:\s[^<>]*)?>/gi;
// A field that was cut short leaves these open. The capital of Vec<B> or Box<U> is no tag.
const EMPHASIS = "[biu]|em|strong|span|font|su[bp]|small";
const OPEN_EMPHASIS = new RegExp(`<(?:${EMPHASIS})>|\\B<(?:${EMPHASIS.toUpperCase()})>`, "g");
const CDATA = /<!\[CDATA\[(.*?)(?:\]\]>|$)/gs;
const TAG = /<[/!]?[a-z][^<>]*(?:>|$)/gi;
const SHORTCODE = /\[[a-z][\w-]* +[\w-]+=[^[\]]*\]|\[\/[a-z][\w-]*\]|\[[a-z]+_\w+\]/g;
const OWN_BACKSLASH = /\\[^rnt,]|\\[rt][a-z]|\b[A-Z]:\\/;
const LONGEST = 300;

export function plain(text) {
  if (!OWN_BACKSLASH.test(text)) text = text.replace(/\\[rnt]/g, " ");
  if (!IS_HTML.test(text)) text = decoded(text); // feeds escape their HTML
  text = text.replace(CDATA, "$1");
  if (IS_HTML.test(text)) text = decoded(text.replace(UNSEEN, " ").replace(INLINE_TAG, "").replace(TAG, " "));
  return text.replace(OPEN_EMPHASIS, "").replace(SHORTCODE, " ").replace(/\s+/g, " ").trim().slice(0, LONGEST);
}

// One parse reads all the character references. A parse for each would let a record hold up the
// page, and its refill, for long enough that the broker could tell that it was shown.
function decoded(text) {
  if (!text.includes("&")) return text;
  const escaped = text.replace(/&(?!#?\w+;)/g, "&amp;").replaceAll("<", "&lt;");
  return new DOMParser().parseFromString(trusted().createHTML(escaped), "text/html").body.textContent;
}
