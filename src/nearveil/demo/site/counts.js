// Shows the sealed reports that wait at the relay, and the ledger's totals.

// A server that is told to stop waits for a quiet second, so this leaves it one.
const PAUSE_MS = 1300;

const make = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });
const [status, cells, totals] = ["waiting", "batch", "totals"].map((id) => document.getElementById(id));

function show({ batch, waiting, isSending, rows }) {
  status.textContent = isSending
    ? "A full batch is on its way"
    : `${waiting.length} of ${batch} sealed reports`;
  cells.replaceChildren(...Array.from({ length: batch }, (_, place) => make("span", waiting[place])));
  totals.replaceChildren(...rows.map(row));
}

function row(values) {
  const node = make("tr");
  node.append(...values.map((value) => make("td", value)));
  return node;
}

async function follow() {
  for (let shown; ; await new Promise((done) => setTimeout(done, PAUSE_MS))) {
    if (document.hidden) continue;
    const latest = await (await fetch("/counts")).text();
    if (latest !== shown) show(JSON.parse((shown = latest)));
  }
}

follow().catch(() => (status.textContent = "The demo has stopped. Start it again, and reload."));
