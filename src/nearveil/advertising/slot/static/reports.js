// Sends sealed reports to the publisher's relay, in the format of nearveil/ads/reporting.py.
//
// A report is also stored until the relay accepts it, so that a later page can send it again. The
// relay and the ledger both drop duplicates. Only the ledger can open a stored report.

import { seal } from "./seal.js";
import { PROFILE, remove, transact } from "./storage.js";

const KINDS = { blank: 0, impression: 1, click: 2 };
const NO_AD = "00".repeat(16);
// These two match nearveil/advertising/unsent.py and nearveil/limits.py.
const KEPT_DAYS = 7;
const REQUEST_REPORTS = 128;

const today = () => Math.floor(Date.now() / 86_400_000);

// With no ad, the report is a blank. A blank takes the same steps and looks the same on the wire.
export async function report({ relay, key, version }, ad, kind) {
  const event = new Uint8Array([
    ...fromHex(ad?.version ?? version),
    ...fromHex(ad?.key ?? NO_AD),
    KINDS[ad ? kind : "blank"],
    ...crypto.getRandomValues(new Uint8Array(16)),
  ]);
  const body = await seal(Uint8Array.from(atob(key), (letter) => letter.charCodeAt(0)), event);
  // The page's version is stored and not the ad's, so that blanks expire together with the others.
  const unsent = { id: ["unsent", relay, crypto.randomUUID()], body, key, version, day: today() };
  const stored = transact(PROFILE, "readwrite", (store) => store.put(unsent, unsent.id));
  await Promise.all([stored, post(relay, body)]);
  await remove(PROFILE, unsent.id);
}

// Sends the reports that the relay has not accepted, given its current notice. Those of a replaced
// index are dropped, since their old version would show the broker whose they are.
export async function resend(relay, { key, versions }) {
  const range = IDBKeyRange.bound(["unsent", relay], ["unsent", relay, []]);
  const unsent = await transact(PROFILE, "readonly", (store) => store.getAll(range, REQUEST_REPORTS));
  const valid = unsent.filter((one) => one.key === key && versions.includes(one.version) && today() - one.day < KEPT_DAYS);
  if (valid.length) await post(relay, new Uint8Array(valid.flatMap(({ body }) => [...body])));
  await Promise.all(unsent.map(({ id }) => remove(PROFILE, id)));
}

async function post(relay, body) {
  const options = { method: "POST", body, credentials: "omit", referrerPolicy: "no-referrer", keepalive: true };
  const { ok, status = "no answer" } = await fetch(`${relay}/v1/reports`, options).catch(() => ({}));
  if (!ok) throw new Error(`the relay at ${relay} did not accept a report (${status}); the next page will send it again`);
}

function fromHex(text) {
  return text.match(/../g).map((digits) => parseInt(digits, 16));
}
