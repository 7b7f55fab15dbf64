// Decides which ads in the stock may be shown now, and in which order.

import { current } from "./state.js";

const TRUSTED_MS = 5 * 60_000;

// Slots with the same rules share one stock.
export function stockName({ broker, relay, where, cap }) {
  return JSON.stringify([broker, relay, where, cap]);
}

export function noticeOf(state, { relay }) {
  return relay ? state.sources[relay]?.notice : undefined;
}

// Whether the index's version was confirmed recently enough to show ads before confirming it again.
export function isTrusted(state, { broker, relay }) {
  const age = Date.now() - state.sources[relay ?? broker]?.time;
  return age >= 0 && age < TRUSTED_MS;
}

export function hasCurrentStock(state, rules) {
  const stock = state.stocks[stockName(rules)];
  return Boolean(stock) && isTrusted(state, rules) && isLatest(state, rules, stock.version);
}

export function isLatest(state, rules, version) {
  const isRelays = !rules.relay || noticeOf(state, rules)?.versions[0] === version;
  return isRelays && state.sources[rules.broker]?.version === version;
}

// Returns the ads that may be shown, in order. The strong matches take turns, with the least
// recently seen first, so that a page does not repeat the previous one.
export function showable(state, rules) {
  const ads = (state.stocks[stockName(rules)]?.ads ?? []).filter(mayShow(state, rules));
  const [strong, weak] = [ads.filter(({ isStrong }) => isStrong), ads.filter(({ isStrong }) => !isStrong)];
  const recency = ({ id }) => state.recent.lastIndexOf(id);
  return [...strong.sort((one, other) => recency(one) - recency(other)), ...weak];
}

// Returns a test of whether the advertiser's terms let an ad run now.
export function mayRun(state, rules) {
  const [now, pacing] = [Date.now() / 1000, noticeOf(state, rules)?.pacing];
  // A date that is missing or unreadable is NaN, which forbids nothing.
  return (ad) =>
    isLatest(state, rules, ad.version) &&
    !(Number(ad.terms.start) > now || Number(ad.terms.end) <= now) &&
    pacing?.[ad.terms.campaign] !== 0;
}

// Returns a test of whether an ad may run, is not blocked and is under its cap.
export function mayShow(state, rules) {
  const [{ blocked, seen }, isRunning] = [current(state), mayRun(state, rules)];
  return (ad) => isRunning(ad) && !blocked.has(ad.blockedAs) && (seen.get(ad.id) ?? 0) < (rules.cap ?? Infinity);
}

// Whether the reader has blocked an ad, or removed its interest since the era in which it appeared.
export function isRefused(state, ad, era) {
  const { blocked, interests } = current(state);
  const keepsItsReason = interests.some(({ pages }) => pages.includes(ad.page));
  return blocked.has(ad.blockedAs) || (state.era !== era && !keepsItsReason);
}
