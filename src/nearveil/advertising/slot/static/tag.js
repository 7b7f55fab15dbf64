// The page's own tag, which is all that the slot knows of what the reader reads.

import { savesData, untilVisible } from "./attention.js";
import { warn } from "./dom.js";
import { record } from "./state.js";

// `nearveil slot` writes in the genres that add no interest, so that their titles are never stored.
const LEFT_OUT = "LEFT_OUT_GENRES".split(" ");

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
    if (!LEFT_OUT.includes(tag.genre?.trim().toLowerCase())) recorded = record({ action: "read", tag }).catch(warn);
  }
  await recorded;
}
