// Starts Python. The first start downloads it, compiles its modules and stores a snapshot of its
// memory, from which later starts resume. The snapshot is taken before any job, so it holds no data
// about the reader. `nearveil slot` writes the runtime's folder into these paths.
//
// The snapshot is kept in the Cache API. If a reader leaves a page while its worker is writing that
// much to IndexedDB, Firefox never ends the transaction, and the whole database stays locked.

const ARCHIVES = ["../RUNTIME/python.xz", "./nearveil.xz"];
const BUILD = import.meta.url;
const CACHE = "nearveil";
const MEMORY = "memory";
const LIBRARY = "/lib/python3.14";
const DEVICE = "nearveil.ads.browser";
const EMPTY_ZIP = new Uint8Array([80, 75, 5, 6, ...Array(18).fill(0)]);
const EMPTY_WASM = new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0]);
const HOSTING = "serve every file that `nearveil slot` wrote, unchanged, from the folder of slot.js";

// Returns the module `browser` as `device`, with `save` to call in an idle moment.
export async function startPython() {
  await checkWebAssembly();
  const [{ files, memory }, { loadPyodide }, { default: createModule }] = await Promise.all([
    loadSnapshot().catch(downloadAll),
    script("../RUNTIME/pyodide.js"),
    script("../RUNTIME/pyodide.asm.js"),
  ]);
  // The extensions are linked before Python starts, so that they lie where the snapshot expects them.
  const dynamicLibraries = [...files.keys()].filter((name) => name.endsWith(".so")).map(installed);
  const createPyodideModule = async (settings) => {
    const module = await createModule(Object.assign(settings, { dynamicLibraries }));
    if (memory) module.growMemory(memory.length);
    return module;
  };
  const pyodide = await fetchingFrom(files, () =>
    loadPyodide({
      createPyodideModule,
      indexURL: "./",
      env: { PYTHONPATH: LIBRARY },
      lockFileContents: JSON.parse(new TextDecoder().decode(files.get("lock.json"))),
      fsInit: async (FS) => install(FS, files),
      _makeSnapshot: !memory,
      _loadSnapshot: memory,
    }),
  );
  const device = pyodide.pyimport(DEVICE);
  let unsaved = memory ? null : [[MEMORY, pyodide.makeMemorySnapshot()], ...files];
  return {
    device,
    async addRandom() {
      install(pyodide.FS, await download("../RUNTIME/random.xz"));
      pyodide.runPython("import sys; sys.path_importer_cache.clear()");
    },
    async save() {
      const python = unsaved;
      unsaved = null;
      if (python) await storeSnapshot(python).catch(() => {}); // a full disk only costs time
    },
  };
}

async function loadSnapshot() {
  const response = await caches.match(BUILD, { cacheName: CACHE });
  const [[, memory], ...files] = unpack(new Uint8Array(await response.arrayBuffer()));
  return { files: new Map(files), memory: memory.slice() }; // Pyodide needs it aligned
}

// Stores named bytes in the archives' format, in place of any earlier build's.
async function storeSnapshot(parts) {
  const sizes = JSON.stringify(parts.map(([name, bytes]) => [name, bytes.length]));
  const body = new Blob([`${sizes}\n`, ...parts.map(([, bytes]) => bytes)]);
  await caches.delete(CACHE);
  await (await caches.open(CACHE)).put(BUILD, new Response(body));
}

// Pyodide would only warn and then wait for ever, after the whole download.
async function checkWebAssembly() {
  if (!self.WebAssembly) throw new Error("this browser has WebAssembly turned off, and the slot needs it");
  await WebAssembly.compile(EMPTY_WASM).catch(() => {
    throw new Error(
      "this site's Content-Security-Policy forbids WebAssembly; add 'wasm-unsafe-eval' to its script-src",
    );
  });
}

// A browser does not say why an import failed.
function script(path) {
  const url = new URL(path, import.meta.url);
  return import(url).catch(() => {
    throw new Error(`${url} is missing, or was answered with a web page and not a script; ${HOSTING}`);
  });
}

async function downloadAll() {
  return { files: new Map((await Promise.all(ARCHIVES.map(download))).flat()) };
}

async function download(path) {
  const url = new URL(path, import.meta.url);
  const fault = (cause) => new Error(`${url} ${cause}; ${HOSTING}`);
  const [{ default: xz }, response] = await Promise.all([
    script("../RUNTIME/xz.js"),
    fetch(url, { priority: "low" }).catch(() => {
      throw new Error(`${url} could not be fetched; check the network, and that connect-src has 'self'`);
    }),
  ]);
  if (!response.ok) throw fault(`was answered with status ${response.status}`);
  const unpacked = await new Response(new xz.XzReadableStream(response.body)).arrayBuffer().catch(() => {
    const isPage = response.headers.get("Content-Type")?.includes("html");
    throw fault(isPage ? "was answered with a web page" : "arrived damaged or incomplete");
  });
  return unpack(new Uint8Array(unpacked));
}

// An archive is a line of JSON with each file's name and size, and then the files.
function unpack(bytes) {
  let end = bytes.indexOf(10) + 1;
  const sizes = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  return sizes.map(([name, size]) => [name, bytes.subarray(end, (end += size))]);
}

// Pyodide insists on fetching its WebAssembly and standard library, so `fetch` serves them from memory.
async function fetchingFrom(files, start) {
  const { fetch } = self;
  const headers = { "Content-Type": "application/wasm" };
  self.fetch = async (url, options) => {
    if (String(url).endsWith("/python_stdlib.zip")) return new Response(EMPTY_ZIP);
    const name = [...files.keys()].find((name) => String(url).endsWith(`/${name}`));
    return name ? new Response(files.get(name), { headers }) : fetch(url, options);
  };
  try {
    return await start();
  } finally {
    self.fetch = fetch;
  }
}

function install(FS, files) {
  for (const [name, content] of files) {
    const path = installed(name);
    FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    FS.writeFile(path, content, { canOwn: true });
  }
}

function installed(name) {
  return `${LIBRARY}/${name}`;
}
