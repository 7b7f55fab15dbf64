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
const HARMLESS = ["eval", "trusted-types-sink"]; // Pyodide meets these as it starts, and carries on

let python, idle, lastEnded;
let queue = Promise.resolve();
let refillsInQueue = 0;

const now = () => Date.now() / 1000;

// A worker keeps its Content-Security-Policy for life. One that its policy has stopped closes once
// it has no job, so that the next page gets a mended policy.
let isForbidden = false;
addEventListener("securitypolicyviolation", ({ disposition, blockedURI }) => {
  isForbidden ||= disposition === "enforce" && !HARMLESS.includes(blockedURI);
});

async function run(job, followsRefill, end) {
  clearTimeout(idle);
  // After a failure of Python itself, the next page starts it afresh.
  let whenIdle = () => (python = undefined);
  try {
    const runtime = await (python ??= startPython());
    // A broker that has just answered could time the work on the profile, and on the last ads.
    const timedFrom = (followsRefill && lastEnded) || (job.followsCheck ? now() : null);
    const { state, notes } = await fold(runtime);
    const answer = job.action === "refill" ? await refill(runtime, { ...job, timedFrom }, state) : {};
    whenIdle = runtime.save;
    return { error: answer.error, notes: [...notes, ...(answer.notes ?? [])] };
  } catch (error) {
    if (error?.pyodide_fatal_error) python = undefined; // so that the next job is still done
    throw error;
  } finally {
    idle = setTimeout(async () => {
      const done = queue;
      await whenIdle();
      if (isForbidden && queue === done) end();
    }, IDLE_MS);
  }
}

// Folds the journal into the profile. It repeats if the reader removes or erases meanwhile.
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
  const order = { ...job, profile: state.profile, notice: noticeOf(state, job) };
  const attempt = (timedFrom) => JSON.parse(device.refill(JSON.stringify({ ...order, timedFrom }), broker));
  let answer = attempt(job.timedFrom);
  if (answer.needsRandom) answer = await addRandom().then(() => attempt(now()));
  const { version, ads, isAnswered, ended } = answer;
  lastEnded = ended;
  await changeState(({ stocks, sources, era }) => {
    if (version) sources[job.broker] = { version, time: isAnswered ? Date.now() : sources[job.broker]?.time };
    if (isAnswered) delete stocks[stockName(job)];
    if (ads) stocks[stockName(job)] = { version, ads: era === state.era ? ads : [] };
    for (const oldest of Object.keys(stocks).slice(0, -MOST_STOCKS)) delete stocks[oldest];
  });
  return answer;
}

// slot_worker.js calls this with each job, and with a function that closes the worker.
export function receive({ data: job, ports: [page] }, end) {
  const [followsRefill, refills] = [refillsInQueue > 0, Number(job.action === "refill")];
  refillsInQueue += refills;
  queue = queue
    .then(() => run(job, followsRefill, end))
    .catch((error) => ({ error: String(error?.message ?? error) }))
    .finally(() => (refillsInQueue -= refills))
    .then((answer) => page.postMessage(answer));
}
