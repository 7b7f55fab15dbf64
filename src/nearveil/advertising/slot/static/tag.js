// Reads the page's tag, which is the slot's only source of what the page is about.

import { savesData, untilVisible } from "./attention.js";
import { warn } from "./dom.js";
import { record } from "./state.js";

// `nearveil slot` writes in the genres that add no interest, so that their titles are never stored.
const LEFT_OUT = "LEFT_OUT_GENRES".split(" ");
const ALL_ZEROS = /^A+=*$/; // in base64; the vector of a page whose genre could not be judged

let lastRead, recorded;

export function pageTag() {
  const tag = document.querySelector('meta[name="nearveil-page"]');
  return tag && { ...tag.dataset, content: tag.content };
}

// A site that changes pages without loading them changes the tag, and then adds a slot.
export async function readPage() {
  await untilVisible();
  const tag = pageTag();
  if (tag && !savesData() && JSON.stringify(tag) !== lastRead) {
    lastRead = JSON.stringify(tag);
    if (addsInterest(tag)) recorded = record({ action: "read", tag }).catch(warn);
  }
  await recorded;
}

function addsInterest({ genre = "", content }) {
  return !LEFT_OUT.includes(genre.trim().toLowerCase()) && !ALL_ZEROS.test(content);
}
