// Runs pages' jobs in Python, one at a time. It works as a shared worker or as a page's own.
//
// Python works on a copy of the state, so no tab ever waits for it. What it returns is stored only
// if the reader has done nothing meanwhile to outdate it.

import { openBroker } from "./broker.js";
import { startPython } from "./python.js";
import { changeState, readState } from "./state.js";
import { noticeOf, stockName } from "./stock.js";

const IDLE_MS = 200;
const MOST_STOCKS = 8;
const EVEN_SECONDS = 0.5;

let python, idle;
let queue = Promise.resolve();

async function run(job) {
  clearTimeout(idle);
  // After a failure of Python itself, the next page starts it afresh.
  let whenIdle = () => (python = undefined);
  try {
    const runtime = await (python ??= startPython());
    // A broker that was just asked for its version could time the work on the profile.
    const notBefore = job.followsCheck ? Date.now() / 1000 + EVEN_SECONDS : 0;
    const { state, notes } = await fold(runtime);
    const answer = job.action === "refill" ? await refill(runtime, { ...job, notBefore }, state) : {};
    whenIdle = runtime.save;
    return { error: answer.error, notes: [...notes, ...(answer.notes ?? [])] };
  } catch (error) {
    if (error?.pyodide_fatal_error) python = undefined; // so that the next job is still done
    throw error;
  } finally {
    idle = setTimeout(whenIdle, IDLE_MS);
  }
}

// Folds the journal into the profile, until the state that results has no removal left to make.
async function fold(runtime) {
  const { profile, journal, revision } = await readState();
  const { notes, ...folded } = JSON.parse(runtime.device.fold(JSON.stringify({ profile, journal })));
  const [done, next] = [new Set(journal.map(({ serial }) => serial)), crypto.randomUUID()];
  const state = await changeState((state) => {
    if (state.revision !== revision) return;
    Object.assign(state, folded, { revision: next, journal: state.journal.filter(({ serial }) => !done.has(serial)) });
  });
  const isWhole = state.revision === next && !state.journal.some(({ action }) => action === "remove");
  return isWhole ? { state, notes } : fold(runtime);
}

async function refill({ device, addRandom }, job, state) {
  const broker = await openBroker(job.broker, job.timeout);
  const order = JSON.stringify({ ...job, profile: state.profile, notice: noticeOf(state, job) });
  const attempt = () => JSON.parse(device.refill(order, broker));
  let answer = attempt();
  if (answer.needsRandom) answer = await addRandom().then(attempt);
  const { version, ads, isAnswered } = answer;
  await changeState(({ stocks, sources, era }) => {
    if (version) sources[job.broker] = { version, time: isAnswered ? Date.now() : sources[job.broker]?.time };
    if (isAnswered) delete stocks[stockName(job)];
    if (ads) stocks[stockName(job)] = { version, ads: era === state.era ? ads : [] };
    for (const oldest of Object.keys(stocks).slice(0, -MOST_STOCKS)) delete stocks[oldest];
  });
  return answer;
}

function receive({ data: job, ports: [page] }) {
  queue = queue
    .then(() => run(job))
    .catch((error) => ({ error: String(error?.message ?? error) }))
    .then((answer) => page.postMessage(answer));
}

self.onmessage = receive;
self.onconnect = ({ ports: [port] }) => (port.onmessage = receive);
