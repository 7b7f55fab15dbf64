// Promises that wait until the tab is visible, the page is idle or an element has been seen.

const SEEN_SHARE = 0.5;
const SEEN_MS = 1000;
const LATEST_IDLE_MS = 1000;

export const savesData = () => navigator.connection?.saveData === true;

export async function untilVisible() {
  while (document.hidden) await next(document, "visibilitychange");
}

export async function untilIdle() {
  if (document.readyState !== "complete") await next(window, "load");
  await untilVisible();
  await new Promise((done) => self.requestIdleCallback?.(done, { timeout: LATEST_IDLE_MS }) ?? setTimeout(done));
}

// Waits until half of a node has been in a visible tab's view for a whole second, and returns the
// moment at which that second began.
export function untilSeen(node) {
  return new Promise((resolve) => {
    let isInView, timer;
    const update = () => {
      if (isInView && !document.hidden) timer ??= setTimeout(finish, SEEN_MS, performance.now());
      else timer = void clearTimeout(timer);
    };
    const finish = (began) => {
      observer.disconnect();
      document.removeEventListener("visibilitychange", update);
      resolve(began);
    };
    const observe = (entries) => {
      isInView = entries.at(-1).intersectionRatio >= SEEN_SHARE;
      update();
    };
    const observer = new IntersectionObserver(observe, { threshold: SEEN_SHARE });
    observer.observe(node);
    document.addEventListener("visibilitychange", update);
  });
}

// Whether the reader may be looking at any part of a node.
export function isOnScreen(node) {
  const { top, bottom, left, right } = node.getBoundingClientRect();
  return !document.hidden && bottom > 0 && right > 0 && top < innerHeight && left < innerWidth;
}

function next(target, type) {
  return new Promise((done) => target.addEventListener(type, done, { once: true }));
}
