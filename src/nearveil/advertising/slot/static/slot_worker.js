// The worker's entry, which lies beside slot.js. A worker obeys the Content-Security-Policy that
// came with its entry, so this file must not be cached as the folders are.
//
// A page names its worker after its build, so pages of two builds never share one.

import { receive } from "./CLIENT/worker.js";

const pages = new Set();

function serve(page) {
  pages.add(page);
  page.onmessage = (job) => receive(job, end);
}

// Open pages would wait for ever on a worker that had closed without telling them.
function end() {
  for (const page of pages) page.postMessage(null);
  self.close();
}

if ("onconnect" in self) self.onconnect = ({ ports: [page] }) => serve(page);
else serve(self);
