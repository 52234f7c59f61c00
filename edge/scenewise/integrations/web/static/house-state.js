// The state of all cameras, which the hub multiplexes into one response.

import { ApiError, get, sleep, waitUntilVisible } from "./api.js";
import { updateState } from "./state.js";

export const HUB_ID = "hub";
const RETRY_SECONDS = 2;

/** `cameras` maps each id to `{id, name, address, state, problem}`. `state` has the shape of the page's own. */
export const house = { cameras: new Map(), canAddLocal: false };

/** Return the URL of `camera`'s own page, relative to the hub's. */
export const getPageUrl = (camera) => (camera.id === HUB_ID ? "" : `cameras/${camera.id}/`);
/** Return the prefix that directs an API path to `camera`. */
export const getApiPrefix = (camera) => (camera.id === HUB_ID ? "" : `../${getPageUrl(camera)}api/`);

export async function loadCameras(signal) {
  const { cameras, can_add_local } = await get("house", signal);
  house.cameras = new Map(cameras.map((camera) => {
    const known = house.cameras.get(camera.id) ?? {};
    return [camera.id, Object.assign(known, camera, { name: known.state?.settings.name ?? camera.name })];
  }));
  house.canAddLocal = can_add_local;
  updateState();
}

/** Yield each message of the newline-delimited JSON at the API's `path`. */
export async function* readMessages(path, signal) {
  try {
    const response = await fetch(`api/${path}`, { signal });
    if (!response.ok) throw new ApiError((await response.json()).error, response.status);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk, remainder = ""; !(chunk = await reader.read()).done;) {
      const lines = (remainder + chunk.value).split("\n");
      remainder = lines.pop();
      yield* lines.map((line) => JSON.parse(line));
    }
  } catch (error) {
    throw error instanceof ApiError || signal.aborted ? error : new ApiError("the camera does not answer", 0);
  }
}

/**
 * Keep `house` current until `signal` aborts. With `onFrame`, also receive each camera's JPEG in base64, or null.
 * The cameras' states are requested once the promise `streamStart` has resolved.
 */
export async function subscribeToHouse(signal, { onFrame, streamStart }) {
  for (; !signal.aborted; await waitUntilVisible()) {
    const connection = new AbortController(), closeConnection = () => connection.abort();
    signal.addEventListener("abort", closeConnection, { signal: connection.signal });
    document.addEventListener("visibilitychange", closeConnection, { signal: connection.signal });
    try {
      await loadCameras(connection.signal);
      await streamStart;
      for await (const { camera: id, jpeg, state, problem } of readMessages(`house/live?pictures=${Boolean(onFrame)}`, connection.signal)) {
        const camera = house.cameras.get(id);
        if (camera && jpeg !== undefined) onFrame(id, jpeg);
        else if (camera) {
          Object.assign(camera, { problem }, state && { state, name: state.settings.name });
          updateState();
        }
      }
    } catch (error) {
      if (error.status === undefined && error.name !== "AbortError") throw error;
      if (error.status !== undefined) await sleep(RETRY_SECONDS); // the connection banner reports it
    } finally {
      closeConnection();
    }
  }
}
