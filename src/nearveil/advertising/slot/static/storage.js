// What this site keeps in the reader's browser. Pages and workers share it, and take turns.

const PROFILE = "profile";
const DOWNLOADS = "downloads";

let opened;

function open() {
  return (opened ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("nearveil");
    request.onupgradeneeded = () => {
      for (const name of [PROFILE, DOWNLOADS]) request.result.createObjectStore(name);
    };
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      const database = request.result;
      // Either happens when the reader clears the site's data.
      database.onclose = database.onversionchange = () => {
        database.close();
        opened = undefined;
      };
      resolve(database);
    };
  }));
}

// Runs `use(value, store)` in one transaction, and returns its result once that has committed.
async function transact(name, key, mode, use) {
  const transaction = (await open()).transaction(name, mode);
  const store = transaction.objectStore(name);
  return new Promise((resolve, reject) => {
    store.get(key).onsuccess = ({ target }) => {
      try {
        const result = use(target.result, store);
        transaction.oncomplete = () => resolve(result);
      } catch (error) {
        reject(error);
      }
    };
    transaction.onabort = () => reject(transaction.error);
  });
}

// No other tab can read, change or erase the profile between `change`'s reading and its saving.
export function withProfile(change) {
  return transact(PROFILE, PROFILE, "readwrite", (profile, store) =>
    change(profile, (changed) => store.put(changed, PROFILE)),
  );
}

// Manifests stay. Asking for one again would tell its broker that the reader had erased.
export function eraseProfile() {
  return transact(PROFILE, PROFILE, "readwrite", (_, store) => void store.clear());
}

// Downloads can be made again, so a full disk is no failure.
export function recall(key) {
  return transact(DOWNLOADS, key, "readonly", (value) => value).catch(() => undefined);
}

export function keep(key, value) {
  return transact(DOWNLOADS, "", "readwrite", (_, store) => void store.put(value, key)).catch(() => {});
}
