// Which of the ads in hand may be shown now. Python chose them, by these rules and others.

import { current } from "./state.js";

const TRUSTED_MS = 5 * 60_000;

// Slots with the same rules draw on one stock.
export function stockName({ broker, relay, where, cap }) {
  return JSON.stringify([broker, relay, where, cap]);
}

export function noticeOf(state, { relay }) {
  return relay ? state.sources[relay]?.notice : undefined;
}

// Whether the index's version was confirmed lately.
export function isTrusted(state, { broker, relay }) {
  const age = Date.now() - state.sources[relay ?? broker]?.time;
  return age >= 0 && age < TRUSTED_MS;
}

export function hasCurrentStock(state, rules) {
  const stock = state.stocks[stockName(rules)];
  return Boolean(stock) && isTrusted(state, rules) && isLatest(state, rules, stock.version);
}

function isLatest(state, rules, version) {
  const isRelays = !rules.relay || noticeOf(state, rules)?.versions[0] === version;
  return isRelays && state.sources[rules.broker]?.version === version;
}

export function showable(state, rules) {
  return (state.stocks[stockName(rules)]?.ads ?? []).filter(mayShow(state, rules));
}

// A test of whether an ad may come before the reader now.
export function mayShow(state, rules) {
  const { blocked, seen } = current(state);
  const [now, pacing] = [Date.now() / 1000, noticeOf(state, rules)?.pacing];
  // A date that is missing or unreadable is NaN, which forbids nothing.
  return (ad) =>
    isLatest(state, rules, ad.version) &&
    !(Number(ad.terms.start) > now || Number(ad.terms.end) <= now) &&
    !blocked.has(ad.blockedAs) &&
    pacing?.[ad.terms.campaign] !== 0 &&
    (seen.get(ad.id) ?? 0) < (rules.cap ?? Infinity);
}

// Whether the reader has turned down an ad that was put on screen in the given era.
export function isRefused(state, ad, era) {
  const { blocked, interests } = current(state);
  const keepsItsReason = interests.some(({ pages }) => pages.includes(ad.page));
  return blocked.has(ad.blockedAs) || (state.era !== era && !keepsItsReason);
}
