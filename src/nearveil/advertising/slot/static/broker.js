// Python's connection to one broker. Its requests are synchronous, which is allowed in a worker.

import { keep, recall } from "./storage.js";

export async function openBroker(url, timeoutSeconds) {
  let manifest = await recall(url);
  return {
    url,
    storedManifest: () => manifest,
    storeManifest(bytes) {
      keep(url, (manifest = bytes));
    },
    // To another origin this sends no cookie, and at most the worker's own address as referrer.
    // With no header of ours it also needs no preflight.
    call(path, body, limit) {
      const request = new XMLHttpRequest();
      request.open(body ? "POST" : "GET", url + path, false);
      request.responseType = "arraybuffer";
      request.timeout = timeoutSeconds * 1000;
      try {
        request.send(body);
      } catch {
        return [0, "", new Uint8Array()];
      }
      const mediaType = request.getResponseHeader("Content-Type") ?? "";
      return [request.status, mediaType, new Uint8Array(request.response).subarray(0, limit + 1)];
    },
  };
}
