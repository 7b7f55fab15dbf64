// <nearveil-profile>: the reader's interests, removals and blocks, with buttons to change them.
// No control waits for Python or for the broker.

import { savesData, untilIdle } from "./attention.js";
import { button, make, shadowOf, warn } from "./dom.js";
import { ask } from "./jobs.js";
import { changes, current, erase, readState, record } from "./state.js";
import { say } from "./words.js";

export class ProfileElement extends HTMLElement {
  #root = shadowOf(this);
  #lists = make("div");
  #status = Object.assign(make("span.note"), { role: "status" });
  #erase = button(say("erase"), () => this.#attempt(erase().then(() => this.#tell(say("erased")))));
  #drawn;

  connectedCallback() {
    this.#root.replaceChildren(make("div.profile", this.#lists, this.#erase, this.#status));
    changes.addEventListener("change", this.#refresh);
    this.#refresh();
    // A slot's refill folds the journal anyway.
    untilIdle().then(() => document.querySelector("nearveil-slot") || fold());
  }

  disconnectedCallback() {
    changes.removeEventListener("change", this.#refresh);
  }

  #refresh = () => this.#attempt(readState().then((state) => this.#draw(current(state))));

  #draw({ interests, removals, blocked, hasUnsorted }) {
    const content = JSON.stringify([interests, removals, [...blocked], hasUnsorted]);
    if (content === this.#drawn) return;
    this.#drawn = content;
    if (interests.length || hasUnsorted) this.#tell("");
    const list = (kind, heading, rows) => rows.length && [heading && make("p.heading", heading), make(kind, ...rows)];
    const parts = [
      list("ul.interests", "", interests.map((interest) => this.#interest(interest))),
      (hasUnsorted || !interests.length) && make("p.note", say(hasUnsorted ? "unsorted" : "noInterests")),
      list("ul.removals", say("removals"), removals.map((removal) => this.#removal(removal))),
      list("ul.blocked", say("blocked"), [...blocked].map(([id, name]) => this.#row(id, name || id, "unblock", "unblock"))),
    ];
    this.#keepingFocus(() => this.#lists.replaceChildren(...parts.flat().filter(Boolean)));
  }

  // Focus follows its row, from Remove to Undo. If the row has gone, it rests on the list itself,
  // where a second Enter does nothing.
  #keepingFocus(redraw) {
    const focused = this.#root.activeElement;
    redraw();
    if (!focused || focused.isConnected) return;
    const same = [...this.#lists.querySelectorAll("button")].find(({ value }) => value === focused.value);
    this.#lists.tabIndex = -1;
    (same ?? this.#lists).focus({ preventScroll: true });
  }

  #interest({ id, label, weight, pages }) {
    const bar = make("span.bar");
    bar.style.width = `${weight * 100}%`;
    const share = `${Math.round(weight * 100)}% · ${say("pages", { count: pages.length })}`;
    const row = this.#row(id, label, "remove", "remove", make("div.share", make("span.track", bar), share));
    row.firstChild.title = pages.join("\n");
    return row;
  }

  #removal({ id, label }) {
    return this.#row(id, label || say("unnamed"), "undo", "restore");
  }

  #row(id, label, word, action, detail) {
    const act = () => this.#attempt(record({ action, id, label }).then(() => void untilIdle().then(fold)));
    const control = Object.assign(button(say(word), act), { value: id, ariaLabel: `${say(word)} ${label}` });
    return make("li", make("div", make("bdi.label", label), detail), control);
  }

  #attempt(work) {
    work.catch((error) => {
      warn(error);
      this.#tell(say("trouble"));
    });
  }

  #tell(text) {
    this.#status.textContent = text;
  }
}

// Has Python sort the latest pages into interests, and drop the titles of a removed one.
function fold() {
  if (!savesData()) ask({ action: "fold" }).catch(warn);
}
