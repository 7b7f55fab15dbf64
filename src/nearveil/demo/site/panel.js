// Draws the broker's own record of the latest ad request, a byte to a pixel.

const WIDTH = 64;

async function showSeen() {
  const requests = await (await fetch("/seen")).json();
  document.getElementById("seen").replaceChildren(...requests.map(figure));
}

function figure({ step, size, start }) {
  const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  const bytes = start.match(/../g);
  const image = new ImageData(WIDTH, bytes.length / WIDTH);
  bytes.forEach((digits, place) => image.data.set([140, 220, 190, parseInt(digits, 16)], 4 * place));
  const canvas = Object.assign(make("canvas"), { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const [node, caption] = [make("figure"), make("figcaption")];
  caption.append(make("b", step), ` ${size.toLocaleString("en")} bytes`);
  node.append(caption, canvas, make("code", bytes.slice(0, 16).join(" ")));
  return node;
}

new MutationObserver((changes) => {
  if (changes.some(({ target }) => target.getAttribute("refill") === "done")) showSeen();
}).observe(document, { subtree: true, attributeFilter: ["refill"] });
if (document.querySelector('nearveil-slot[refill="done"]')) showSeen();
