// Tells the publisher's relay of one event, in the format of nearveil/ads/reporting.py.

import { seal } from "./seal.js";

const KINDS = { blank: 0, impression: 1, click: 2 };
const NO_AD = "00".repeat(16);

// With no ad, the report is a blank. It takes the same steps, and looks the same.
export async function report({ relay, key, version }, ad, kind) {
  const event = new Uint8Array([
    ...fromHex(ad?.version ?? version),
    ...fromHex(ad?.key ?? NO_AD),
    KINDS[ad ? kind : "blank"],
    ...crypto.getRandomValues(new Uint8Array(16)),
  ]);
  const body = await seal(Uint8Array.from(atob(key), (letter) => letter.charCodeAt(0)), event);
  const options = { method: "POST", body, credentials: "omit", referrerPolicy: "no-referrer", keepalive: true };
  const { ok, status } = await fetch(`${relay}/v1/reports`, options);
  if (!ok) throw new Error(`the relay at ${relay} refused a report with status ${status}`);
}

function fromHex(text) {
  return text.match(/../g).map((digits) => parseInt(digits, 16));
}
