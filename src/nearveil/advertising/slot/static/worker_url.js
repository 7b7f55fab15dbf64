// Pages load this as a module, since `slot.js` is a plain script and cannot tell where it lies.

export const href = new URL("./worker.js", import.meta.url).href;
