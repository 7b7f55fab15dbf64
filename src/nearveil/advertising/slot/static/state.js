// The state that the browser stores. Pages read and change it without Python or the broker.
//
//   profile   Python's profile, in base64
//   summary   Python's latest summary of it: interests, removals, blocked advertisers and ads seen
//   journal   The reader's actions since then. Python folds them into the profile when it next runs
//   revision  Changes with the profile, so that work on an earlier profile is dropped
//   era       Changes when the reader removes or erases, so that ads chosen earlier are dropped
//   spellings For each blocked advertiser, its name in the profile and its name as the ad spelt it
//   recent    The ids of the ads most recently seen, oldest first
//   stocks    The ads fetched ahead, for each distinct set of slot attributes
//   sources   Each broker's latest index version, and each relay's latest notice

import { get, PROFILE, remove } from "./storage.js";
import { changeVault, readVault } from "./vault.js";

const MOST_UNFOLDED = 256; // of pages read and ads seen, each; a reader's choices are never dropped
const MOST_RECENT = 200; // twice the largest stock
const UNSEALED = "profile";

// Sends "change" when the state may have changed, in any tab.
export const changes = new EventTarget();
const announce = () => changes.dispatchEvent(new Event("change"));
const listen = () => Object.assign(new BroadcastChannel("nearveil-state"), { onmessage: announce });

// A message would evict a page from the back/forward cache, so the page stops listening meanwhile.
let channel = listen();
addEventListener("pagehide", () => (channel = channel?.close()));
addEventListener("pageshow", () => {
  if (channel) return;
  channel = listen();
  announce();
});

function fresh() {
  const summary = { interests: [], removals: [], blocked: [], seen: [] };
  const [revision, era] = [crypto.randomUUID(), crypto.randomUUID()];
  return { profile: "", summary, journal: [], revision, era, spellings: [], recent: [], stocks: {}, sources: {} };
}

// The slot of release 0.1 stored the profile unencrypted, under its own key in IndexedDB.
async function inherited() {
  const [state, profile] = [fresh(), await get(PROFILE, UNSEALED)];
  if (profile) [state.profile, state.summary.isPending] = [toBase64(profile), true];
  return state;
}

export async function readState() {
  return (await readVault()) ?? inherited();
}

// `change` alters the state in place, and may run more than once. The result is the state as it was stored.
export async function changeState(change, options) {
  const state = await changeVault(async (stored) => {
    const state = stored ?? (await inherited());
    change(state);
    return state;
  }, options);
  // Erase does this too, since a tab that still runs the older slot may have stored it again.
  if (state.summary.isPending || options?.rekey) await remove(PROFILE, UNSEALED);
  channel?.postMessage(null);
  announce();
  return state;
}

// An entry has an `action` of read, saw, remove, restore, block or unblock, as in ads/browser.py.
export function record(entry) {
  return changeState((state) => {
    state.journal.push({ ...entry, time: Date.now() / 1000, serial: crypto.randomUUID() });
    const alike = state.journal.filter(({ action }) => action === entry.action);
    if (["read", "saw"].includes(entry.action) && alike.length > MOST_UNFOLDED) {
      state.journal.splice(state.journal.indexOf(alike[0]), 1);
    }
    if (entry.action === "saw") state.recent = [...state.recent, entry.id].slice(-MOST_RECENT);
    if (entry.action === "block") state.spellings.push([entry.id, entry.label]);
    if (entry.action === "unblock") state.spellings = state.spellings.filter(([id]) => id !== entry.id);
    // Only Python can tell which ads are near the subject, so all of them go.
    if (entry.action === "remove") startEra(state);
  });
}

// Empty stocks, sources, manifests and unsent reports stay, or the next page's traffic would
// reveal the erasure.
export function erase() {
  const wipe = (state) => {
    Object.assign(state, fresh(), { stocks: state.stocks, sources: state.sources });
    startEra(state);
  };
  return changeState(wipe, { rekey: true });
}

// Returns the summary with the journal's actions applied.
export function current({ summary, journal, spellings }) {
  const byId = (items) => new Map(items.map((item) => [item.id, item]));
  const [interests, removals] = [byId(summary.interests), byId(summary.removals)];
  const [spelt, seen] = [new Map(spellings), new Map(summary.seen)];
  const blocked = new Map(summary.blocked.map((id) => [id, spelt.get(id)]));
  for (const { action, id, label } of journal) {
    if (action === "saw") seen.set(id, (seen.get(id) ?? 0) + 1);
    if (action === "block") blocked.set(id, label);
    if (action === "unblock") blocked.delete(id);
    if (action === "restore") removals.delete(id);
    if (action === "remove" && interests.delete(id)) removals.set(id, { id, label });
  }
  const hasUnsorted = summary.isPending || journal.some(({ action }) => action === "read");
  return { interests: [...interests.values()], removals: [...removals.values()], blocked, seen, hasUnsorted };
}

function startEra(state) {
  state.era = crypto.randomUUID();
  for (const stock of Object.values(state.stocks)) stock.ads = [];
}

function toBase64(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
