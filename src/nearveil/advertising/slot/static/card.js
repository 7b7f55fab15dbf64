// Draws one ad. Its record is untrusted, and showing it must not cause any network request.

import { button, isRepeat, make } from "./dom.js";
import { plain } from "./plain.js";
import { prices } from "./price.js";
import { say } from "./words.js";

const TITLE = ["title", "headline", "name", "product_title", "product_name"];
const DESCRIPTION = ["short_description", "description", "text", "body", "body_html", "summary"];
const RASTER = /^data:image\/(png|jpeg|gif|webp|avif);base64,[\w+/=]+$/;
const LARGEST_SIDE = 1024;
const MIDDLE_BUTTON = 1;

export function describe(ad) {
  const record = new Map(Object.entries(ad.record).map(([name, value]) => [fold(name), value.trim()]));
  const raw = (...names) => names.map((name) => record.get(name)).find(Boolean) ?? "";
  const text = (...names) => plain(raw(...names));
  const [price, usualPrice] = prices(text);
  return {
    ...ad,
    title: text(...TITLE) || ad.id,
    description: text(...DESCRIPTION),
    advertiser: ad.advertiser && plain(ad.advertiser),
    price,
    usualPrice,
    link: webAddress(raw("link", "url")),
    picture: ["picture", "image", "image_link"].map((name) => raw(name)).find((source) => RASTER.test(source)),
  };
}

export function card(ad, { explain, followed }) {
  const title = make("span.title", ad.title);
  const source = [ad.advertiser, ad.link?.hostname].filter(Boolean).map((name) => make("bdi", name));
  const text = make(
    "div.text",
    ad.link ? linkTo(ad.link, title, followed) : title,
    ad.description && make("p.description", ad.description),
    ad.price && make("p.price", make("bdi", ad.price), ad.usualPrice && " ", ad.usualPrice && make("s", ad.usualPrice)),
  );
  const footer = make(
    "footer",
    make("span.mark", say("ad")),
    make("span.source", ...source),
    button(say("why"), explain, "button.why"),
  );
  for (const node of text.children) node.dir = "auto";
  return make("article.ad", make("div.content", ad.picture && picture(ad.picture), text), footer);
}

// "Body (HTML)" and "g:sale_price" become body_html and sale_price.
function fold(name) {
  return (name.toLowerCase().replace(/^g:/, "").match(/[\p{L}\p{N}]+/gu) ?? []).join("_");
}

function webAddress(text) {
  const url = URL.canParse(text) ? new URL(text) : null;
  return /^https?:$/.test(url?.protocol) && !url.username && !url.password ? url : null;
}

// Browsers and other scripts resolve or prefetch the links that they see, or that a pointer nears.
// So this one has no address until it is clicked.
function linkTo(url, title, followed) {
  const link = make("a", title);
  Object.assign(link, { target: "_blank", rel: "noopener noreferrer sponsored", role: "link", tabIndex: 0 });
  const follow = (event) => {
    if (isRepeat(event)) return event.preventDefault();
    link.href = url.href;
    followed();
  };
  link.onclick = follow;
  link.onauxclick = (event) => void (event.button === MIDDLE_BUTTON && follow(event));
  link.oncontextmenu = () => void (link.href = url.href);
  link.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the browser would follow the link again, once it has an address
    if (!event.repeat) link.click();
  };
  return link;
}

// A few bytes can declare a gigabyte of pixels, so the size is checked before the picture is decoded.
function picture(source) {
  const [frame, image] = [make("div.picture"), make("img")];
  image.alt = "";
  image.onload = () => {
    if (Math.max(image.naturalWidth, image.naturalHeight) <= LARGEST_SIDE) frame.append(image);
  };
  image.src = source;
  return frame;
}
