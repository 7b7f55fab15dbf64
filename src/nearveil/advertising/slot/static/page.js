// The entry point of `slot.js`. It defines the elements and records the page as read.

import { SlotElement } from "./element.js";
import { ProfileElement } from "./profile.js";
import { readPage } from "./tag.js";

if (!customElements.get("nearveil-slot")) {
  customElements.define("nearveil-slot", SlotElement);
  customElements.define("nearveil-profile", ProfileElement);
  readPage();
  document.addEventListener("DOMContentLoaded", readPage); // the tag may come after the script
}
