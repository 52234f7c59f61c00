// The view of all cameras: a live grid or one list of events. It is loaded on first use.

import { h, setChildren } from "./dom.js";
import { openEventDialog } from "./event.js";
import { createEventList } from "./house-events.js";
import { createCameraGrid } from "./house-grid.js";
import { getApiPrefix, house } from "./house-state.js";

await new Promise((resolve) => document.head.append(h("link", { rel: "stylesheet", href: "static/house.css", onload: resolve, onerror: resolve })));

export function renderHouseView(container, { signal, query }) {
  const isList = query.get("view") === "events";
  setChildren(container,
    h("header.heading", h("h1", "All cameras"), h(".segments",
      h("a", { href: "#cameras", "aria-current": !isList }, "Live"), h("a", { href: "#cameras?view=events", "aria-current": isList }, "Events"))),
    isList ? createEventList(signal, query) : createCameraGrid(signal));
}

/** Open the dialog of the event `eventId` of the camera `cameraId`. `onClose` is called if the user closes it. */
export function openHouseEventDialog(cameraId, eventId, onClose) {
  openEventDialog(eventId, onClose, {
    apiPrefix: getApiPrefix({ id: encodeURIComponent(cameraId) }),
    getState: () => house.cameras.get(cameraId)?.state,
    getHash: (id) => `#cameras/${cameraId}/${encodeURIComponent(id)}?view=events`,
  });
}
