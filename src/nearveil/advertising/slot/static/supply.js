// The requests that a page sends to keep its stocks of ads current. None of them depends on an ad,
// on the profile or on the reader's use of a control.

import { untilIdle, untilVisible } from "./attention.js";
import { warn } from "./dom.js";
import { ask } from "./jobs.js";
import { resend } from "./reports.js";
import { LARGEST } from "./settings.js";
import { changeState, readState } from "./state.js";
import { hasCurrentStock, isTrusted, stockName } from "./stock.js";
import { pageTag, readPage } from "./tag.js";

const LEAST_STOCK = 4;

let batch;

// Returns an order with two promises. `stocked` resolves to the state as soon as there is a stock
// to show, or to undefined if there is none. `refilled` resolves to the state after the refill.
export function supply(rules, k) {
  const orders = (batch ??= newBatch());
  const name = stockName(rules);
  if (!orders.has(name)) orders.set(name, newOrder(rules, orders));
  const order = orders.get(name);
  order.places += k;
  return order;
}

// A batch collects the slots that are on the page by the time it is first idle.
function newBatch() {
  const orders = new Map();
  orders.closed = untilIdle().then(() => (batch = undefined));
  return orders;
}

function newOrder(rules, orders) {
  const order = { places: 0 };
  // Every page asks the relay at once, so that a paused ad is withdrawn before it counts as seen.
  const noticed = untilVisible().then(() => rules.relay && askRelay(rules));
  let followsCheck = false;
  order.stocked = (async () => {
    await untilVisible();
    let state = await readState();
    if (!isTrusted(state, rules)) {
      // The broker is not asked on every page, since it could time the work that follows its answer.
      followsCheck = !rules.relay && rules.broker in state.sources;
      state = (await (followsCheck ? askBroker(rules) : noticed)) ?? state;
    }
    return hasCurrentStock(state, rules) ? state : undefined;
  })();
  order.refilled = Promise.all([noticed, order.stocked, orders.closed]).then(() => {
    // Any place on the page may use up an ad of this stock, by showing it or by reaching its cap.
    const spare = [...orders.values()].reduce((sum, { places }) => sum + places, 0);
    return refill(rules, Math.min(Math.max(order.places + spare, LEAST_STOCK), LARGEST), followsCheck);
  });
  order.refilled.catch(warn);
  return order;
}

async function refill(rules, k, followsCheck) {
  await readPage();
  await ask({ action: "refill", ...rules, k, encoder: pageTag()?.encoder ?? "", followsCheck });
  return readState();
}

// If this fails, the page waits for its refill, whose error names the cause.
async function askBroker({ broker, timeout }) {
  const { index: version } = await getJson(`${broker}/healthz`, timeout).catch(() => ({}));
  if (typeof version !== "string") return readState();
  return changeState(({ sources }) => (sources[broker] = { version, time: Date.now() }));
}

async function askRelay({ relay, timeout }) {
  const notice = await getJson(`${relay}/v1/notice`, timeout).catch(() => null);
  if (typeof notice?.key !== "string" || !Array.isArray(notice.versions)) {
    throw new Error(
      `no notice from the relay at ${relay}; check that it is running, that its --allow-origin ` +
        "names this site, and that this site's connect-src names it",
    );
  }
  resend(relay, notice).catch(warn);
  return changeState(({ sources }) => (sources[relay] = { notice, time: Date.now() }));
}

async function getJson(url, timeoutSeconds) {
  const signal = AbortSignal.timeout(timeoutSeconds * 1000);
  return (await fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store", signal })).json();
}
