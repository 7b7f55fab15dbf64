// Runs pages' jobs in Python, one at a time. It works as a shared worker or as a page's own.

import { openBroker } from "./broker.js";
import { startPython } from "./python.js";
import { withProfile } from "./storage.js";

const IDLE_MS = 200;

let python, idle;
let queue = Promise.resolve();

async function run(job) {
  clearTimeout(idle);
  // A start that failed fails the jobs already queued, and is tried again for a later page.
  let whenIdle = () => (python = undefined);
  try {
    const { device, save } = await (python ??= startPython());
    const broker = job.broker && (await openBroker(job.broker, job.timeout));
    const answer = await withProfile((profile, saveProfile) =>
      device.run(JSON.stringify(job), profile, saveProfile, broker),
    );
    whenIdle = save;
    return JSON.parse(answer);
  } finally {
    idle = setTimeout(whenIdle, IDLE_MS);
  }
}

function receive({ data: job, ports: [page] }) {
  queue = queue
    .then(() => run(job))
    .catch((error) => ({ error: String(error?.message ?? error) }))
    .then((answer) => page.postMessage(answer));
}

self.onmessage = receive;
self.onconnect = ({ ports: [port] }) => (port.onmessage = receive);
