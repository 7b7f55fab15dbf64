// <nearveil-slot>: shows ads from the device's stock at once, or else from this page's refill.

import { savesData } from "./attention.js";
import { describe } from "./card.js";
import { make, shadowOf, warn } from "./dom.js";
import { Place } from "./place.js";
import { report } from "./reports.js";
import { cipherSuite } from "./seal.js";
import { settings } from "./settings.js";
import { changes, readState } from "./state.js";
import { hasCurrentStock, isLatest, mayRun, mayShow, noticeOf, showable } from "./stock.js";
import { supply } from "./supply.js";
import { readPage } from "./tag.js";

const onPage = new Set();

export class SlotElement extends HTMLElement {
  #root = shadowOf(this);
  #places = [];
  #rules; // set once the slot is ready
  #route; // where reports go, and the latest index version that the slot has had a stock of
  #isWithdrawn = false; // whether a new index has replaced the one that the slot began with
  #reviewed = Promise.resolve();

  connectedCallback() {
    onPage.add(this);
    changes.addEventListener("change", this.#review);
    if (this.#root.firstChild) return void this.#review(); // it was only moved
    try {
      this.#start(settings(this));
    } catch (error) {
      warn(error);
      this.#fail();
    }
  }

  disconnectedCallback() {
    onPage.delete(this);
    changes.removeEventListener("change", this.#review);
  }

  #start({ k, ...rules }) {
    if (savesData()) throw new Error("the reader's browser asks to save data, so no ads are loaded");
    // The slot has its final size from the start. If the ads could move the rest of the page,
    // its lazy images would load at moments that depend on them.
    this.#places = Array.from({ length: k }, () => new Place());
    this.#root.append(make("div.frame", make("div.ads", ...this.#places.map(({ node }) => node))));
    this.setAttribute("state", "loading");
    const order = supply(rules, k);
    // This depends only on public versions, so empty places wait just as filled ones do.
    const renewedAt = () => (this.#isWithdrawn ? endedAt : 0);
    const served = this.#serve(order, rules, renewedAt).catch(() => this.#fail()); // `supply` logs the cause
    const endedAt = served
      .then(() => order.refilled)
      .then(this.#review)
      .then(() => "done", () => "failed")
      .then((outcome) => this.setAttribute("refill", outcome))
      .then(() => performance.now());
    readPage();
  }

  async #serve({ stocked, refilled }, rules, renewedAt) {
    const state = (await stocked) ?? (await refilled);
    this.#fill(state, rules);
    if (rules.relay) cipherSuite().catch(warn); // so that its download is over before the first report
    this.#route = routeOf(state, rules);
    const reporter = (ad, kind) => rules.relay && report(this.#route, ad, kind).catch(warn);
    for (const place of this.#places) place.startCounting(reporter, renewedAt);
    // Even with no ads the fallback stays hidden, since its requests would reveal what was decrypted.
    this.setAttribute("state", "ready");
    this.#rules = rules;
    this.#review(); // a slot that was added late shares the first slot's state, which may be outdated
  }

  // Fills the places that are free for an ad.
  #fill(state, rules) {
    const name = ({ id, title }) => JSON.stringify([id, title]);
    const others = [...onPage].flatMap((slot) => slot.#places).filter(({ ad }) => ad);
    const taken = new Set(others.map(({ ad }) => name(ad)));
    const empty = this.#places.filter(({ ad }) => !ad);
    for (const stocked of showable(state, rules)) {
      if (!empty.length) break;
      const ad = describe(stocked);
      if (!taken.has(name(ad))) empty.shift().show(ad, state.era);
    }
  }

  // Shows the publisher's fallback over the places, which keep their size.
  #fail() {
    (this.#root.firstChild ?? this.#root).append(make("slot"));
    this.setAttribute("state", "failed");
  }

  // Brings the places up to date. Reviews run one at a time, so that none applies an outdated state.
  #review = () => (this.#reviewed = this.#reviewed.then(() => this.#rules && this.#update()).catch(warn));

  async #update() {
    const [state, rules] = [await readState(), this.#rules];
    const tests = { mayRun: mayRun(state, rules), mayShow: mayShow(state, rules) };
    for (const place of this.#places) place.review(state, tests);
    this.#isWithdrawn ||= !isLatest(state, rules, this.#route.version);
    if (!hasCurrentStock(state, rules)) return;
    this.#route = routeOf(state, rules);
    this.#fill(state, rules);
  }
}

function routeOf(state, rules) {
  return { relay: rules.relay, key: noticeOf(state, rules)?.key, version: state.sources[rules.broker]?.version };
}
