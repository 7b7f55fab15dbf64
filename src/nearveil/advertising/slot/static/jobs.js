// Sends a page's jobs to the worker that runs Python.

import { trusted, warn } from "./dom.js";

let connection;

// The worker may have ended while the page was in the back/forward cache.
addEventListener("pageshow", ({ persisted }) => void (persisted && (connection = undefined)));

export async function ask(job) {
  const { port, ended } = await (connection ??= connect());
  const { port1, port2 } = new MessageChannel();
  port.postMessage(job, [port2]);
  const answered = new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
  const answer = await Promise.race([answered, ended]);
  port1.close();
  if (answer.isUnread) return ask(job);
  for (const message of answer.notes ?? []) warn({ message });
  if (answer.error) throw new Error(answer.error);
}

// A shared worker serves every tab, and outlives a page, so the next page finds Python running.
async function connect() {
  const { href, folder } = await import("./worker_url.js");
  const options = { type: "module", name: folder, extendedLifetime: true };
  const worker = new (self.SharedWorker ?? Worker)(trusted().createScriptURL(href), options);
  const error = `${href} did not start; check that it and ${folder} are served, and the Content-Security-Policy`;
  const port = worker.port ?? worker;
  const ended = new Promise((resolve) => {
    worker.onerror = () => resolve({ error });
    port.onmessage = () => {
      connection = undefined;
      resolve({ isUnread: true });
    };
  });
  return { port, ended };
}
