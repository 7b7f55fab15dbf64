// Pages load this as a module, since `slot.js` is a plain script and cannot tell where it lies.

export const href = new URL("../slot-worker.js", import.meta.url).href;
export const folder = import.meta.url.split("/").at(-2);
