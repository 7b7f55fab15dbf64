// Starts Python. The first start unpacks and compiles it, and keeps both results for the next.
// `nearveil slot` writes the runtime's folder into these paths.

import createPyodideModule from "../RUNTIME/pyodide.asm.js";
import { loadPyodide } from "../RUNTIME/pyodide.js";
import xz from "../RUNTIME/xz.js";
import { keep, recall } from "./storage.js";

const ARCHIVES = ["../RUNTIME/python.xz", "./nearveil.xz"];
const BUILD = import.meta.url;
const LIBRARY = "/lib/python3.14";
const EMPTY_ZIP = new Uint8Array([80, 75, 5, 6, ...Array(18).fill(0)]);

// Returns the module `browser` as `device`, with `save` to call in an idle moment.
export async function startPython() {
  const kept = await recall("python");
  const isKept = kept?.build === BUILD;
  const files = new Map(isKept ? kept.files : (await Promise.all(ARCHIVES.map(download))).flat());
  const pyodide = await load(files);
  const device = pyodide.pyimport("nearveil.ads.browser");
  let unsaved = isKept ? null : files;
  return {
    device,
    async addRandom() {
      install(pyodide.FS, await download("../RUNTIME/random.xz"));
      pyodide.runPython("import sys; sys.path_importer_cache.clear()");
    },
    save() {
      if (unsaved) keep("python", { build: BUILD, files: [...unsaved, ...bytecode(pyodide, unsaved)] });
      unsaved = null;
    },
  };
}

async function download(path) {
  const response = await fetch(new URL(path, import.meta.url));
  if (!response.ok) throw new Error(`${response.url} answered with status ${response.status}`);
  const bytes = new Uint8Array(await new Response(new xz.XzReadableStream(response.body)).arrayBuffer());
  let end = bytes.indexOf(10) + 1;
  const sizes = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  return sizes.map(([name, size]) => [name, bytes.subarray(end, (end += size))]);
}

async function load(files) {
  // Pyodide can only fetch these two. It gets them from memory, and nothing from the network.
  const { fetch } = self;
  const headers = { "Content-Type": "application/wasm" };
  self.fetch = async (url) =>
    new Response(String(url).endsWith(".wasm") ? files.get("pyodide.asm.wasm") : EMPTY_ZIP, { headers });
  try {
    return await loadPyodide({
      createPyodideModule,
      indexURL: "./",
      env: { PYTHONPATH: LIBRARY },
      lockFileContents: JSON.parse(new TextDecoder().decode(files.get("lock.json"))),
      fsInit: async (FS) => install(FS, files),
    });
  } finally {
    self.fetch = fetch;
  }
}

function install(FS, files) {
  for (const [name, content] of files) {
    const path = `${LIBRARY}/${name}`;
    FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    FS.writeFile(path, content, { canOwn: true });
    FS.utime(path, 0, 0); // bytecode is valid for a source of one date
  }
}

function bytecode({ FS }, files) {
  const sources = [...files.keys()].filter((name) => name.endsWith(".py"));
  return sources
    .map((name) => name.replace(/([^/]+)\.py$/, "__pycache__/$1.cpython-314.pyc"))
    .filter((name) => FS.analyzePath(`${LIBRARY}/${name}`).exists)
    .map((name) => [name, FS.readFile(`${LIBRARY}/${name}`)]);
}
