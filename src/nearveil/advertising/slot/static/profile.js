// <nearveil-profile>: the reader's interests and blocked advertisers, with the means to change them.

import { button, make, shadowOf } from "./dom.js";
import { ask, change, CHANGES, erase, warn } from "./jobs.js";

// Tells this page's slots which of their ads the reader has just turned down.
export const refusals = new EventTarget();

export function refuse(isRefused) {
  refusals.dispatchEvent(new CustomEvent("refusal", { detail: isRefused }));
}

export class ProfileElement extends HTMLElement {
  #root = shadowOf(this);
  #status = Object.assign(make("span.note"), { role: "status" });
  #changes;

  connectedCallback() {
    this.#changes = new BroadcastChannel(CHANGES);
    this.#changes.onmessage = () => this.#refresh();
    this.#show(make("p.note", "Opening your profile…"));
    this.#refresh();
  }

  disconnectedCallback() {
    this.#changes.close();
  }

  async #refresh() {
    try {
      const { interests, blocked } = await ask({ action: "show" });
      if (interests.length) this.#status.textContent = "";
      this.#show(
        interests.length
          ? make("ul.interests", ...interests.map((interest) => this.#interest(interest)))
          : make("p.note", "No interests yet. They come from what you read on this site."),
        blocked.length && make("p.heading", "Blocked advertisers"),
        blocked.length && make("ul.blocked", ...blocked.map((name) => this.#blocked(name))),
      );
    } catch (error) {
      this.#fail(error);
    }
  }

  #show(...parts) {
    const eraseAll = () => erase().then(() => (this.#status.textContent = "Erased."));
    const action = this.#action("Erase profile", eraseAll, (ad) => ad.interest);
    this.#root.replaceChildren(make("div.profile", ...parts, action, this.#status));
  }

  #fail(error) {
    warn(error);
    this.#show(make("p.note", "That did not work. Load the page again, or erase the profile."));
  }

  #interest({ id, label, weight, pages }) {
    const bar = make("span.bar");
    bar.style.width = `${weight * 100}%`;
    const remove = () => change({ action: "remove", interest: id });
    const share = `${Math.round(weight * 100)}% · ${pages.length} ${pages.length > 1 ? "pages" : "page"}`;
    const about = make("div", make("bdi.label", label), make("div.share", make("span.track", bar), share));
    about.title = pages.join("\n");
    const action = this.#action("Remove", remove, (ad) => pages.includes(ad.interest?.label));
    action.ariaLabel = `Remove ${label}`;
    return make("li", about, action);
  }

  #blocked(advertiser) {
    const unblock = () => change({ action: "unblock", advertiser });
    return make("li", make("bdi.label", advertiser), this.#action("Unblock", unblock, () => false));
  }

  #action(text, act, isRefused) {
    return button(text, () => act().then(() => refuse(isRefused), (error) => this.#fail(error)));
  }
}
