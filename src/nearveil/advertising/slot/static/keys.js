// The vault's encryption keys. Each is a file in the origin private file system.
//
// IndexedDB keeps deleted values in its logs for an unknown time, and that includes a CryptoKey,
// but a file that is removed has gone. A key is referred to as `{ name }`. Some private windows
// refuse files, and there it is `{ name, bytes }`: their IndexedDB ends with the window.

const PREFIX = "nearveil-key-";
const KEY_BYTES = 32;

let opened;

// A browser's first use of files is slow, so it begins while IndexedDB is opening.
folder();

async function folder() {
  return self.FileSystemWritableFileStream && navigator.storage.getDirectory().catch(() => undefined);
}

export async function newKey() {
  const [name, bytes] = [PREFIX + crypto.randomUUID(), crypto.getRandomValues(new Uint8Array(KEY_BYTES))];
  const file = await (await folder())?.getFileHandle(name, { create: true });
  if (!file) return { name, bytes };
  await new Blob([bytes]).stream().pipeTo(await file.createWritable()).catch(unlessMissing);
  return { name };
}

// Returns a CryptoKey, or undefined if the key has been discarded.
export async function openKey({ name, bytes }) {
  if (opened?.name !== name) opened = { name, cipher: imported(bytes ?? read(name).catch(unlessMissing)) };
  return opened.cipher.catch((error) => {
    opened = undefined;
    throw error;
  });
}

async function imported(arriving) {
  const bytes = await arriving;
  if (bytes?.byteLength !== KEY_BYTES) return undefined;
  return crypto.subtle.importKey("raw", bytes, "AES-GCM", false, ["encrypt", "decrypt"]);
}

export async function listKeys() {
  const names = await Array.fromAsync((await folder())?.keys() ?? []);
  return names.filter((name) => name.startsWith(PREFIX));
}

export async function discardKeys(names) {
  // A key that another tab is still writing has encrypted nothing yet, so it may stay.
  const unlessInUse = (error) => error.name === "NoModificationAllowedError" || unlessMissing(error);
  for (const name of names) await (await folder()).removeEntry(name).catch(unlessInUse);
}

async function read(name) {
  const file = await (await folder())?.getFileHandle(name);
  return (await file?.getFile())?.arrayBuffer();
}

function unlessMissing(error) {
  if (error.name !== "NotFoundError") throw error;
}
