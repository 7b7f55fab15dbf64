// The dialog that "Why this ad?" opens.

import { button, isRepeat, make, warn } from "./dom.js";
import { record } from "./state.js";
import { say } from "./words.js";

export function explain({ title, page, otherPages, advertiser, blockedAs }, place) {
  const close = () => dialog.close();
  const block = () => record({ action: "block", id: blockedAs, label: advertiser }).then(close, warn);
  const why = page === null ? say("random") : say(otherPages ? "youReadMore" : "youRead", { page, count: otherPages });
  const reason = make("p.reason", make("b.title", title), why);
  const body = make(
    "div.body",
    make("header", make("h2", say("why")), button(say("close"), close)),
    reason,
    make("p.note", say("privacy")),
    blockedAs && button(say("block", { name: advertiser }), block),
    make("p.heading", say("interests")),
    make("nearveil-profile"),
  );
  const dialog = make("dialog", body);
  dialog.ariaLabel = say("why");
  // The body fills the dialog, so only a click on the backdrop has the dialog as its target.
  dialog.onclick = (event) => void (event.target === dialog && !isRepeat(event) && close());
  dialog.onclose = () => {
    dialog.remove();
    (place.querySelector(".why") ?? place).focus({ preventScroll: true });
  };
  place.getRootNode().append(dialog);
  dialog.showModal();
  return {
    forgetAd() {
      reason.style.minHeight = `${reason.offsetHeight}px`; // so that the buttons stay where they are
      reason.replaceChildren(say("gone"));
    },
  };
}
