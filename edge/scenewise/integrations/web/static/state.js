// The state store. The service pushes updates, and views bind to them.

import { ApiError, get, sendRequest, sleep, waitUntilVisible } from "./api.js";

const STREAM_TIMEOUT_SECONDS = 7; // the service sends a message every 2 s

/** `settings`, `health`, `event_changes` and `is_stalled` are the service's. `problem` says why they are out of date. */
export const state = { problem: "", saving: 0, saves: 0 };

export const isEqual = (first, other) => JSON.stringify(first) === JSON.stringify(other);

/** Call `render` now and whenever `select()` changes, while `element` is in the document. */
export function bindState(element, select, render) {
  let last;
  element.update = () => {
    const value = select(), key = JSON.stringify([value]);
    if (key === last) return;
    last = key;
    render(value);
  };
  element.dataset.bound = "";
  element.update();
  return element;
}

/** Bind `element` to `select()` through `show`, keeping the user's input while a save is pending. */
export function bindControl(element, select, show) {
  let shown = [select()];
  return bindState(element, () => (state.saving ? shown : (shown = [select(), state.saves])), ([value]) => show(value));
}

export function updateState(changes) {
  Object.assign(state, changes);
  document.querySelectorAll("[data-bound]").forEach((element) => element.isConnected && element.update());
}

let queue = Promise.resolve();

/** Run `action` after all earlier saves, so that the last change wins. */
export function enqueueSave(action) {
  state.saving++;
  const done = queue.then(action).finally(() => updateState({ saving: state.saving - 1, saves: state.saves + 1 }));
  queue = done.catch(() => {});
  return done;
}

/** Responses and stream messages can arrive out of order. */
const selectNewerSettings = (settings) => (settings.revision < state.settings.revision ? state.settings : settings);

/** Queue a request whose response is the settings. A function `body` is evaluated when the request is sent. */
export function saveSettings(method, path, body) {
  return enqueueSave(async () => (state.settings = selectNewerSettings(await sendRequest(method, path, typeof body === "function" ? body() : body, AbortSignal.timeout(30_000)))));
}

export const patchSettings = (changes) => saveSettings("PATCH", "settings", changes);

/** Follow the service until `signal` aborts. Resolves with the first state, or the first failure. */
export function subscribeToState(signal) {
  return new Promise(async (resolve, reject) => {
    for (; !signal.aborted; await waitUntilVisible()) {
      const closeReason = await readStateStream(signal, resolve);
      if (signal.aborted || document.hidden) continue;
      await queue; // a password change ends the stream; its response sets the new session cookie
      if (closeReason === "ended") continue;
      try {
        if (closeReason === "failed") await get("settings", AbortSignal.timeout(STREAM_TIMEOUT_SECONDS * 1000)); // throws an error that names the cause
        throw new ApiError("the camera does not answer", 0);
      } catch (error) {
        updateState({ problem: error.message });
        reject(error);
        await sleep(2);
      }
    }
  });
}

/** Read one stream connection. Resolves with "ended" (after a message), "failed" (before any) or "silent" (timeout). */
function readStateStream(signal, onState) {
  return new Promise((resolve) => {
    const source = new EventSource("api/state"), listeners = new AbortController();
    let timer, outcome = "failed";
    const closeStream = (reason) => {
      source.close();
      listeners.abort();
      clearTimeout(timer);
      resolve(reason);
    };
    const resetTimeout = () => {
      clearTimeout(timer);
      timer = setTimeout(closeStream, STREAM_TIMEOUT_SECONDS * 1000, "silent");
    };
    source.onerror = () => closeStream(outcome);
    source.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (outcome === "ended") message.settings = selectNewerSettings(message.settings); // revisions are not comparable across a restart
      outcome = "ended";
      resetTimeout();
      updateState({ ...message, problem: "" });
      onState();
      if (document.hidden) closeStream(outcome);
    };
    signal.addEventListener("abort", closeStream, { signal: listeners.signal });
    document.addEventListener("visibilitychange", () => closeStream("ended"), { signal: listeners.signal });
    resetTimeout();
  });
}
