// Every word that the slot shows. A page may replace any, in a script with the id "nearveil-words".

import { warn } from "./dom.js";

const ENGLISH = {
  ad: "Ad",
  why: "Why this ad?",
  close: "Close",
  youRead: "You read “{page}”.",
  youReadMore: {
    one: "You read “{page}” and {count} more page like it.",
    other: "You read “{page}” and {count} more pages like it.",
  },
  random: "It was picked at random, and not from your interests.",
  gone: "This ad is no longer shown.",
  privacy: "Your browser chose it. The ad broker learned neither your interests nor the ad.",
  block: "Block {name}",
  interests: "Your interests, kept in this browser",
  noInterests: "No interests yet. They come from what you read on this site.",
  unsorted: "Your latest pages are still to be sorted into interests.",
  pages: { one: "{count} page", other: "{count} pages" },
  remove: "Remove",
  removals: "Removed interests",
  unnamed: "An interest",
  undo: "Undo",
  blocked: "Blocked advertisers",
  unblock: "Unblock",
  erase: "Erase profile",
  erased: "Erased.",
  trouble: "That did not work. Load the page again, or erase the profile.",
};

let own;

// A word with a {count} may be an object, with a text for each plural form of the page's language.
export function say(name, values = {}) {
  own ??= ownWords();
  let text = own?.[name] ?? ENGLISH[name];
  if (typeof text !== "string") text = text[pluralForm(values.count, text !== ENGLISH[name])] ?? text.other;
  return text.replace(/\{(\w+)\}/g, (whole, key) => values[key] ?? whole);
}

function pluralForm(count, isOwn) {
  try {
    return new Intl.PluralRules(isOwn ? document.documentElement.lang : "en").select(count);
  } catch {
    return count === 1 ? "one" : "other"; // the page names no language
  }
}

function ownWords() {
  const script = document.getElementById("nearveil-words");
  if (!script) return undefined;
  try {
    const words = JSON.parse(script.textContent);
    for (const [name, text] of Object.entries(words)) {
      if (!Object.hasOwn(ENGLISH, name)) throw new Error(`"${name}" is not one of ${Object.keys(ENGLISH).join(", ")}`);
      const forms = typeof text === "string" ? [text] : [text?.other, ...Object.values(text ?? {})];
      if (forms.some((form) => typeof form !== "string")) throw new Error(`"${name}" needs a text, or forms with "other"`);
    }
    return words;
  } catch (error) {
    warn({ message: `#nearveil-words is not used: ${error.message}` });
    return {};
  }
}
