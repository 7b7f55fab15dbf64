// What a page sends to keep its stocks current. None of it depends on an ad, a profile or a control.

import { untilIdle, untilVisible } from "./attention.js";
import { warn } from "./dom.js";
import { ask } from "./jobs.js";
import { LARGEST } from "./settings.js";
import { changeState, readState } from "./state.js";
import { hasCurrentStock, isTrusted, stockName } from "./stock.js";
import { pageTag, readPage } from "./tag.js";

const LEAST_STOCK = 4;

let batch;

// Makes a slot's two promises. `stocked` gives the state as soon as it has a stock to show, or
// undefined if it has none. `refilled` gives the state after this page's refill.
export function supply(rules, k) {
  const orders = (batch ??= newBatch());
  const name = stockName(rules);
  if (!orders.has(name)) orders.set(name, newOrder(rules, orders));
  const order = orders.get(name);
  order.places += k;
  return order;
}

// The slots that a page has when it first falls idle are ordered for together.
function newBatch() {
  const orders = new Map();
  orders.closed = untilIdle().then(() => (batch = undefined));
  return orders;
}

function newOrder(rules, orders) {
  const order = { places: 0, asked: false };
  order.stocked = (async () => {
    await untilVisible();
    let state = await readState();
    if (!isTrusted(state, rules) && (rules.relay || state.sources[rules.broker])) {
      order.asked = true;
      state = await (rules.relay ? askRelay(rules) : askBroker(rules));
    }
    return hasCurrentStock(state, rules) ? state : undefined;
  })();
  order.refilled = Promise.all([order.stocked, orders.closed]).then(() => {
    // Every place on the page could use up one of a stock's ads, by a cap or by showing it too.
    const spare = [...orders.values()].reduce((sum, { places }) => sum + places, 0);
    return refill(rules, Math.min(Math.max(order.places + spare, LEAST_STOCK), LARGEST), order.asked);
  });
  order.refilled.catch(warn);
  return order;
}

async function refill(rules, k, asked) {
  if (rules.relay && !asked) await askRelay(rules);
  await readPage();
  const [encoder, followsCheck] = [pageTag()?.encoder ?? "", asked && !rules.relay];
  await ask({ action: "refill", ...rules, k, encoder, followsCheck });
  return readState();
}

// If this fails, the page waits for its refill, which names the cause.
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
  return changeState(({ sources }) => (sources[relay] = { notice, time: Date.now() }));
}

async function getJson(url, timeoutSeconds) {
  const signal = AbortSignal.timeout(timeoutSeconds * 1000);
  return (await fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store", signal })).json();
}
