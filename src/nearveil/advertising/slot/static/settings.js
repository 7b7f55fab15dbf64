// Reads and checks a slot's attributes.

export const LARGEST = 100;
const DEFAULTS = { k: 1, timeout: 10, cap: null };

export function settings(slot) {
  if (!isSecureContext) throw new Error("the slot runs only on HTTPS pages, or on localhost");
  const numbers = Object.entries(DEFAULTS).map(([name, usual]) => {
    const text = slot.getAttribute(name);
    const number = Number(text);
    if (text !== null && !(Number.isInteger(number) && number >= 1 && number <= LARGEST)) {
      throw new Error(`${name}="${text}" is not a whole number from 1 to ${LARGEST}`);
    }
    return [name, text === null ? usual : number];
  });
  const where = slot.getAttribute("where")?.trim() || null; // Python reads it, as it does any filter
  const broker = address(slot, "broker", "https://ads.example");
  const relay = slot.hasAttribute("relay") ? address(slot, "relay", "/relay", location.href) : null;
  if (new URL(broker).origin === location.origin) {
    throw new Error("a broker on this page's origin could read the profile; give it another host");
  }
  if (relay && new URL(relay).origin === new URL(broker).origin) {
    throw new Error("a relay on the broker's origin would show it who sent each report; run your own");
  }
  return { broker, relay, where, ...Object.fromEntries(numbers) };
}

function address(slot, name, example, base) {
  const text = slot.getAttribute(name)?.trim();
  const url = text && URL.canParse(text, base) ? new URL(text, base) : null;
  if (!/^https?:$/.test(url?.protocol) || url.username || url.password || url.search || url.hash) {
    throw new Error(`a slot needs an address with no user, query or fragment, as in ${name}="${example}"`);
  }
  return (url.origin + url.pathname).replace(/\/+$/, "");
}
