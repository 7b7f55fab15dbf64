// Finds an item's current price, from the fields of Google's feeds and Shopify's and WooCommerce's exports.

const AMOUNT = /\d(?:[\d.,' ]*\d)?/;

// `field(...names)` gives the text of the first that the record has. Returns the price to pay, and
// during a sale the usual one.
export function prices(field) {
  const listed = field("price", "variant_price", "regular_price");
  const sale = isOnSale(field) ? field("sale_price") : "";
  const before = field("compare_at_price", "variant_compare_at_price");
  let [price, usual] = [listed, amount(before) > amount(listed) ? before : ""];
  if (amount(sale) > 0 && !(amount(sale) >= amount(listed))) [price, usual] = [sale, listed];
  const currency = field("currency", "currency_code", "price_currency");
  const model = [price, usual].find((text) => text && !isBare(text)) ?? `0 ${currency}`.trim();
  return [price, usual].map((text) => (isBare(text) ? model.replace(AMOUNT, withCents(text)) : text));
}

// A sale whose dates cannot be read is not shown, since the shop might not honour its price.
function isOnSale(field) {
  const period = field("sale_price_effective_date");
  const [start, end] = period ? period.split("/") : [field("date_sale_price_starts"), field("date_sale_price_ends")];
  const now = Date.now();
  return (!start || moment(start, "00:00:00") <= now) && (!end || now <= moment(end, "23:59:59"));
}

// Reads ISO 8601. A moment with no zone is in UTC.
function moment(text, usualTime) {
  const pattern = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d(?::\d\d)?)(?:\.\d+)?)?\s*(?:Z|([+-]\d\d):?(\d\d)?)?$/;
  const [, day, time = usualTime, hours = "+00", minutes = "00"] = text.trim().match(pattern) ?? [];
  return day ? Date.parse(`${day}T${time.replace(/^\d:/, "0$&")}${hours}:${minutes}`) : NaN;
}

// A last separator before one or two digits is the decimal point.
function amount(text) {
  const [, whole, cents = "0"] = text.match(AMOUNT)?.[0].match(/^(.*?)(?:[.,](\d\d?))?$/) ?? [];
  return Number(`${whole?.replace(/\D/g, "")}.${cents}`);
}

function isBare(text) {
  return text.match(AMOUNT)?.[0] === text;
}

// Restores the last zero of a price that was stored as a number, so 9.5 becomes 9.50.
function withCents(text) {
  return text.replace(/^\d+\.\d$/, "$&0");
}
