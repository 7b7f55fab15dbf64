// One encrypted value, which every tab and worker of the site may change.
//
// Each change adds a record with the next number, and starts again if another got there first.
// There is no lock, since a page that is frozen in the back/forward cache would hold it for ever.

import { discardKeys, listKeys, newKey, openKey } from "./keys.js";
import { PROFILE, transact } from "./storage.js";

const IV_BYTES = 12;
const NUMBERS = IDBKeyRange.bound(0, Infinity);

let turn = Promise.resolve();

// Returns undefined if there is no value, or no key that opens it.
export async function readVault() {
  return (await load()).value;
}

// Stores and returns `change(value)`, which may run more than once. With `rekey`, no earlier value
// can be opened again.
export function changeVault(change, { rekey = false } = {}) {
  const changed = turn.then(() => attempt(change, rekey));
  turn = changed.catch(() => {});
  return changed;
}

async function attempt(change, rekey) {
  const { number = 0, ...old } = await load();
  const value = await change(old.value);
  const keepsKey = old.value && !rekey;
  const outdated = keepsKey ? [] : await listKeys();
  const key = keepsKey ? old.key : await newKey();
  const [cipher, iv] = [await openKey(key), crypto.getRandomValues(new Uint8Array(IV_BYTES))];
  const text = new TextEncoder().encode(JSON.stringify(value));
  const sealed = cipher && (await crypto.subtle.encrypt({ name: "AES-GCM", iv }, cipher, text));
  if (!sealed || !(await add({ number: number + 1, key, iv, sealed }))) return attempt(change, rekey);
  await discardKeys(outdated);
  return value;
}

async function load() {
  const { number, key, iv, sealed } = await latest();
  const cipher = sealed && (await openKey(key));
  if (!cipher) return number && number !== (await latest()).number ? load() : { number };
  const text = await crypto.subtle.decrypt({ name: "AES-GCM", iv }, cipher, sealed).catch(() => null);
  return { number, key, value: text ? JSON.parse(new TextDecoder().decode(text)) : undefined };
}

async function latest() {
  return (await transact(PROFILE, "readonly", (store) => store.getAll(NUMBERS))).at(-1) ?? {};
}

// Returns whether the record became the latest. Another tab may have used its number, or a higher one.
async function add(record) {
  try {
    const numbers = await transact(PROFILE, "readwrite", (store) => {
      store.add(record, record.number);
      store.delete(IDBKeyRange.upperBound(record.number, true));
      return store.getAllKeys(NUMBERS);
    });
    return numbers.at(-1) === record.number;
  } catch (error) {
    if (error?.name !== "ConstraintError") throw error;
    return false;
  }
}
