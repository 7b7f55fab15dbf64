// This site's IndexedDB, which its pages and workers share.

export const PROFILE = "profile";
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

// Returns the result of the request that `makeRequest(store)` returns. It commits at once, or a worker
// that waits for a broker, or a page that is frozen in the back/forward cache, would block every tab.
export async function transact(name, mode, makeRequest) {
  const transaction = (await open()).transaction(name, mode);
  const request = makeRequest(transaction.objectStore(name));
  transaction.commit();
  // Chromium may complete a transaction before a large value has arrived.
  const result = new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => result.then(resolve);
    transaction.onerror = ({ target }) => reject(target.error);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const get = (name, key) => transact(name, "readonly", (store) => store.get(key));
export const remove = (name, key) => transact(name, "readwrite", (store) => store.delete(key));

// Downloads can be repeated, so errors such as a full disk are ignored.
export const recall = (key) => get(DOWNLOADS, key).catch(() => undefined);
export const keep = (key, value) => transact(DOWNLOADS, "readwrite", (store) => store.put(value, key)).catch(() => {});
