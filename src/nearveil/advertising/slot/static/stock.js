// Which of the ads in hand may be shown now. Python chose them, by these rules and others.

import { current } from "./state.js";

// Slots with the same rules draw on one stock.
export function stockName({ broker, relay, where, cap }) {
  return JSON.stringify([broker, relay, where, cap]);
}

export function noticeOf(state, { relay }) {
  return relay ? state.sources[relay]?.notice : undefined;
}

// The stock, unless the broker or the relay has named a later version of the index.
export function currentStock(state, rules) {
  const stock = state.stocks[stockName(rules)];
  const latest = [state.sources[rules.broker]?.version];
  if (rules.relay) latest.push(noticeOf(state, rules)?.versions[0]);
  return stock && latest.every((version) => version === stock.version) ? stock : undefined;
}

export function showable(state, rules) {
  const { blocked, seen } = current(state);
  const [now, pacing] = [Date.now() / 1000, noticeOf(state, rules)?.pacing];
  // A date that is missing or unreadable is NaN, which forbids nothing.
  return (state.stocks[stockName(rules)]?.ads ?? []).filter(
    (ad) =>
      !(Number(ad.terms.start) > now || Number(ad.terms.end) <= now) &&
      !blocked.has(ad.blockedAs) &&
      pacing?.[ad.terms.campaign] !== 0 &&
      (seen.get(ad.id) ?? 0) < (rules.cap ?? Infinity),
  );
}

// Whether the reader has turned down an ad that was put on screen in the given era.
export function isRefused(state, ad, era) {
  const { blocked, interests } = current(state);
  const keepsItsReason = interests.some(({ pages }) => pages.includes(ad.page));
  return blocked.has(ad.blockedAs) || (state.era !== era && !keepsItsReason);
}
