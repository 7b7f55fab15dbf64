// <nearveil-slot>: asks the worker for ads, and shows them.

import { card, describe } from "./card.js";
import { button, make, shadowOf } from "./dom.js";
import { ask, change, readPage, untilSeen, warn } from "./jobs.js";
import { ProfileElement, refusals, refuse } from "./profile.js";

const DEFAULTS = { k: 1, timeout: 10, cap: null };
const LARGEST = 100;
const waiting = new Map();

class SlotElement extends HTMLElement {
  #root = shadowOf(this);
  #cards = new Map();
  #places = [];

  connectedCallback() {
    refusals.addEventListener("refusal", this.#dropRefused);
    if (this.#root.firstChild) return; // it was only moved
    try {
      const { k, ...shared } = settings(this);
      // The slot has its final size from the start. If the ads could move the rest of the page,
      // its lazy images would load at moments that depend on them.
      this.#places = Array.from({ length: k }, () => make("div.place"));
      this.#show("loading", make("div.ads", ...this.#places));
      const key = JSON.stringify(shared);
      waiting.set(key, [...(waiting.get(key) ?? []), { slot: this, k }]);
      untilSeen().then(fillWaiting);
    } catch (error) {
      this.fail(error);
    }
  }

  disconnectedCallback() {
    refusals.removeEventListener("refusal", this.#dropRefused);
  }

  fill(ads) {
    ads.map(describe).forEach((ad, place) => {
      this.#cards.set(ad, card(ad, () => this.#explain(ad)));
      this.#places[place].append(this.#cards.get(ad));
    });
    // Even with no ads the fallback stays hidden, since its requests would tell what was decrypted.
    this.setAttribute("state", "ready");
  }

  fail(error) {
    warn(error);
    this.#show("failed", make("slot"));
  }

  #show(state, content) {
    this.#root.replaceChildren(content);
    this.setAttribute("state", state);
  }

  // No ad takes the place of a refused one: the broker would see the request, and guess the reason.
  #dropRefused = ({ detail: isRefused }) => {
    for (const [ad, node] of this.#cards) if (isRefused(ad)) node.remove();
  };

  #explain({ title, why, advertiser }) {
    const close = () => dialog.close();
    const block = () =>
      change({ action: "block", advertiser }).then(() => {
        refuse((ad) => ad.advertiser?.toLowerCase() === advertiser.toLowerCase());
        close();
      }, warn);
    const dialog = make(
      "dialog",
      make("header", make("h2", "Why this ad?"), button("Close", close)),
      make("p", make("b.title", title), why),
      make("p.note", "Your browser chose it. The ad broker learned neither your interests nor the ad."),
      advertiser && button(`Block ${advertiser}`, block),
      make("p.heading", "Your interests, kept in this browser"),
      make("nearveil-profile"),
    );
    Object.assign(dialog, { ariaLabel: "Why this ad?", onclose: () => dialog.remove() });
    dialog.setAttribute("closedby", "any");
    this.#root.append(dialog);
    dialog.showModal();
  }
}

// Slots with the same settings share one request, so that no ad appears in two of them.
function fillWaiting() {
  for (const [key, group] of waiting) fill(group, JSON.parse(key));
  waiting.clear();
}

async function fill(group, shared) {
  let ads, notes;
  try {
    await readPage();
    ({ ads, notes } = await ask({ action: "ads", ...shared, k: group.reduce((sum, { k }) => sum + k, 0) }));
  } catch (error) {
    return group.forEach(({ slot }) => slot.fail(error));
  }
  for (const message of notes) warn({ message });
  for (const { slot, k } of group) slot.fill(ads.splice(0, k));
}

function settings(slot) {
  const numbers = Object.entries(DEFAULTS).map(([name, usual]) => {
    const text = slot.getAttribute(name);
    const number = Number(text);
    if (text !== null && !(Number.isInteger(number) && number >= 1 && number <= LARGEST)) {
      throw new Error(`${name}="${text}" is not a whole number from 1 to ${LARGEST}`);
    }
    return [name, text === null ? usual : number];
  });
  const where = slot.getAttribute("where")?.trim() || null; // Python reads it, as it does any filter
  return { broker: brokerUrl(slot), where, ...Object.fromEntries(numbers) };
}

function brokerUrl(slot) {
  const text = slot.getAttribute("broker") ?? "";
  const url = URL.canParse(text) ? new URL(text) : null;
  if (!/^https?:$/.test(url?.protocol) || url.username || url.password || url.search || url.hash) {
    throw new Error('a slot needs an address and no more, as in broker="https://ads.example"');
  }
  if (url.origin === location.origin) {
    throw new Error("a broker on this page's origin could read the profile; give it another host");
  }
  return (url.origin + url.pathname).replace(/\/+$/, "");
}

if (!customElements.get("nearveil-slot")) {
  customElements.define("nearveil-profile", ProfileElement);
  customElements.define("nearveil-slot", SlotElement);
  readPage();
}
