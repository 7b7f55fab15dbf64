// A box for one ad. Its size, and the moment of its report, do not depend on what it holds.

import { isOnScreen, untilSeen } from "./attention.js";
import { card } from "./card.js";
import { make, warn } from "./dom.js";
import { record } from "./state.js";
import { isRefused } from "./stock.js";
import { explain } from "./why.js";

export class Place {
  node = Object.assign(make("div.place"), { tabIndex: -1 });
  ad; // It stays set when the ad is turned down, so that no other takes its place.
  #shown;
  #report;

  // `report(ad, kind)` tells the relay, if there is one.
  async startCounting(report) {
    this.#report = report;
    const began = await untilSeen(this.node);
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

  // An ad that is turned down goes at once. One that the reader has yet to see gives up its place
  // if it may no longer be shown, as when another tab has used up its cap.
  review(state, mayShow) {
    if (!this.#shown) return;
    if (isRefused(state, this.ad, this.#shown.era)) return this.#empty();
    if (this.#shown.isSeen || mayShow(this.ad) || isOnScreen(this.node)) return;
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
