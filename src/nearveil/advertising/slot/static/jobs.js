// A page's side of the worker. Nothing starts until the page has loaded and is being looked at.

import { eraseProfile } from "./storage.js";

export const CHANGES = "nearveil-profile";

let connection, policy, lastTag;

// The worker may have ended while the page waited in the browser's history.
addEventListener("pageshow", ({ persisted }) => void (persisted && (connection = undefined)));

export async function ask(job) {
  await untilSeen();
  const { port, broken } = (connection ??= connect());
  const { port1, port2 } = new MessageChannel();
  port.postMessage(job, [port2]);
  const answered = new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
  const answer = await Promise.race([answered, broken]);
  port1.close();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export async function change(job) {
  await ask(job);
  announce();
}

// This needs no Python, so it works even where the slot cannot start.
export async function erase() {
  await eraseProfile();
  announce();
}

// A site that changes pages without loading them changes the tag, and then adds a slot.
export async function readPage() {
  await untilSeen();
  const tag = document.querySelector('meta[name="nearveil-page"]');
  if (!tag || tag.outerHTML === lastTag) return;
  lastTag = tag.outerHTML;
  await change({ action: "read", tag: { ...tag.dataset, content: tag.content } }).catch(warn);
}

export function warn(error) {
  console.warn(`nearveil: ${error.message}`);
}

function announce() {
  const channel = new BroadcastChannel(CHANGES);
  channel.postMessage(null);
  channel.close();
}

// A shared worker serves every tab, and outlives a page, so the next page finds Python running.
function connect() {
  const { href } = new URL("./worker.js", import.meta.url);
  const rules = { createScriptURL: () => href };
  policy ??= self.trustedTypes?.createPolicy("nearveil", rules) ?? rules;
  const options = { type: "module", name: "nearveil", extendedLifetime: true };
  const worker = new (self.SharedWorker ?? Worker)(policy.createScriptURL(""), options);
  const error = `${href} did not start; check that it is served, and the Content-Security-Policy`;
  const broken = new Promise((resolve) => (worker.onerror = () => resolve({ error })));
  return { port: worker.port ?? worker, broken };
}

export async function untilSeen() {
  const next = (target, type) => new Promise((done) => target.addEventListener(type, done, { once: true }));
  if (document.readyState !== "complete") await next(window, "load");
  while (document.hidden) await next(document, "visibilitychange");
}
