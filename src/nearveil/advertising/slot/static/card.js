// One ad. Its record is a stranger's, and showing it must send nothing to anyone.

import { button, make } from "./dom.js";

const FIELDS = {
  title: ["title", "headline", "name", "product_title", "product_name"],
  description: ["description", "text", "body", "summary"],
  price: ["price", "variant_price", "regular_price"],
  link: ["link", "url"],
  picture: ["picture", "image", "image_link"],
};
const RASTER = /^data:image\/(png|jpeg|gif|webp|avif);base64,[\w+/=]+$/;
const LARGEST_SIDE = 1024;
const LONGEST_TEXT = 300;

export function describe(ad) {
  const record = new Map(Object.entries(ad.record).map(([name, value]) => [fold(name), value]));
  const values = Object.entries(FIELDS).map(([part, names]) => [
    part,
    String(names.map((name) => record.get(name)).find(isText) ?? "").trim(),
  ]);
  const { link, picture, ...texts } = Object.fromEntries(values);
  for (const part in texts) texts[part] = texts[part].slice(0, LONGEST_TEXT);
  return { ...ad, ...texts, title: texts.title || String(ad.id), link: webAddress(link), picture };
}

export function card(ad, explain) {
  const title = make("span.title", ad.title);
  const source = [ad.advertiser, ad.link?.hostname].filter(Boolean).map((name) => make("bdi", name));
  const text = make(
    "div.text",
    ad.link ? linkTo(ad.link, title) : title,
    ad.description && make("p.description", ad.description),
    ad.price && make("p.price", ad.price),
  );
  const footer = make(
    "footer",
    make("span.mark", "Ad"),
    make("span.source", ...source),
    button("Why this ad?", explain, "button.why"),
  );
  for (const node of text.children) node.dir = "auto";
  return make("article.ad", make("div.content", RASTER.test(ad.picture) && picture(ad.picture), text), footer);
}

function fold(name) {
  return name.trim().toLowerCase().replace(/[\s-]+/g, "_");
}

function isText(value) {
  return typeof value === "number" || (typeof value === "string" && value.trim());
}

function webAddress(text) {
  const url = URL.canParse(text) ? new URL(text) : null;
  return /^https?:$/.test(url?.protocol) && !url.username && !url.password ? url : null;
}

// Browsers and other scripts resolve or prefetch the links that they see, or that a pointer nears.
// So this one has no address until it is clicked.
function linkTo(url, title) {
  const link = make("a", title);
  Object.assign(link, { target: "_blank", rel: "noopener noreferrer sponsored", role: "link", tabIndex: 0 });
  link.onclick = link.onauxclick = link.oncontextmenu = () => void (link.href = url.href);
  link.onkeydown = ({ key }) => void (key === "Enter" && !link.href && link.click());
  return link;
}

// A few bytes can declare a gigabyte of pixels. They are decoded only once the picture is shown.
function picture(source) {
  const [frame, image] = [make("div.picture"), make("img")];
  image.alt = "";
  image.onload = () => {
    if (Math.max(image.naturalWidth, image.naturalHeight) <= LARGEST_SIDE) frame.append(image);
  };
  image.src = source;
  return frame;
}
