// A box for one ad. Neither its size nor the time of its report depends on what it holds.

import { isOnScreen, untilSeen } from "./attention.js";
import { card } from "./card.js";
import { make, warn } from "./dom.js";
import { record } from "./state.js";
import { isRefused } from "./stock.js";
import { explain } from "./why.js";

export class Place {
  node = Object.assign(make("div.place"), { tabIndex: -1 });
  ad; // It stays set when the reader rejects the ad, so that no other ad takes its place.
  #shown;
  #report;

  // `report(ad, kind)` sends a report to the relay, if there is one. If a new index has withdrawn the
  // page's ads, `renewedAt()` waits for their successors and gives the time at which they appeared.
  async startCounting(report, renewedAt) {
    this.#report = report;
    let began = await untilSeen(this.node);
    if (began < (await renewedAt())) began = await untilSeen(this.node);
    report(this.#shown?.since <= began ? this.ad : undefined, "impression");
  }

  show(ad, era) {
    let isClicked = false;
    const node = card(ad, {
      explain: () => (shown.dialog = explain(ad, this.node)),
      followed: () => {
        if (!isClicked) this.#report(ad, "click");
        isClicked = true;
      },
    });
    const shown = { node, era, since: performance.now() };
    [this.ad, this.#shown] = [ad, shown];
    this.node.append(node);
    untilSeen(node).then(() => {
      shown.isSeen = true;
      record({ action: "saw", id: ad.id }).catch(warn);
    });
  }

  // An ad that the reader rejects leaves its place empty. One that may no longer run is replaced.
  // So is one that has reached its cap in another tab, unless it has already come into view here.
  review(state, { mayRun, mayShow }) {
    if (!this.#shown) return;
    if (isRefused(state, this.ad, this.#shown.era)) return this.#empty();
    if (mayRun(this.ad) && (this.#shown.isSeen || mayShow(this.ad) || isOnScreen(this.node))) return;
    this.#empty();
    this.ad = undefined;
  }

  #empty() {
    const { node, dialog } = this.#shown;
    if (node.matches(":focus-within")) this.node.focus({ preventScroll: true });
    node.remove();
    dialog?.forgetAd();
    this.#shown = undefined;
  }
}
