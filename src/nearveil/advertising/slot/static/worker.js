// Runs pages' jobs in Python, one at a time. It works as a shared worker or as a page's own.

import { openBroker } from "./broker.js";
import { startPython } from "./python.js";
import { withProfile } from "./storage.js";

const IDLE_MS = 200;

let python, idle;
let queue = Promise.resolve();

async function run(job) {
  clearTimeout(idle);
  // After a failure of Python itself, the next page starts it afresh.
  let whenIdle = () => (python = undefined);
  try {
    const { device, addRandom, save } = await (python ??= startPython());
    const broker = job.broker && (await openBroker(job.broker, job.timeout));
    const attempt = () =>
      withProfile((profile, saveProfile) =>
        JSON.parse(device.run(JSON.stringify(job), profile, saveProfile, broker)),
      );
    let answer = await attempt();
    if (answer.needsRandom) answer = await addRandom().then(attempt);
    whenIdle = save;
    return answer;
  } catch (error) {
    if (error?.pyodide_fatal_error) python = undefined; // so that the next job is still done
    throw error;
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
