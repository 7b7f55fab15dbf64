// A page's side of the worker, which runs Python.

import { trusted, warn } from "./dom.js";

let connection;

// The worker may have ended while the page waited in the browser's history.
addEventListener("pageshow", ({ persisted }) => void (persisted && (connection = undefined)));

export async function ask(job) {
  const { port, broken } = await (connection ??= connect());
  const { port1, port2 } = new MessageChannel();
  port.postMessage(job, [port2]);
  const answered = new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
  const answer = await Promise.race([answered, broken]);
  port1.close();
  for (const message of answer.notes ?? []) warn({ message });
  if (answer.error) throw new Error(answer.error);
}

// A shared worker serves every tab, and outlives a page, so the next page finds Python running.
async function connect() {
  const { href } = await import("./worker_url.js");
  const options = { type: "module", name: "nearveil", extendedLifetime: true };
  const worker = new (self.SharedWorker ?? Worker)(trusted().createScriptURL(href), options);
  const error = `${href} did not start; check that it is served, and the Content-Security-Policy`;
  const broken = new Promise((resolve) => (worker.onerror = () => resolve({ error })));
  return { port: worker.port ?? worker, broken };
}
