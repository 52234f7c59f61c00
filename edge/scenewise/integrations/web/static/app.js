// Page layout and routing.

import { IS_MEMBER_PAGE, get } from "./api.js";
import { createIcon, h, setChildren } from "./dom.js";
import { openEventDialog } from "./event.js";
import { createEventsView } from "./events.js";
import { createLearningView } from "./learning.js";
import { createLiveView } from "./live.js";
import { createLoginView } from "./login.js";
import { createSettingsView } from "./settings.js";
import { createSetupView, needsSetup } from "./setup.js";
import { state, subscribeToState, updateState } from "./state.js";
import { createConnectionBanner } from "./status.js";
import { closeDialogs, confirmAction, createButton, createEmptyState, createReactiveSlot, hasUnsavedEdits } from "./widgets.js";
import { capitalise } from "./format.js";
import { createZonesView } from "./zones.js";

const TABS = { live: createLiveView, events: createEventsView, zones: createZonesView, learning: createLearningView, settings: createSettingsView, cameras: createHouseView };
const root = document.getElementById("app");
let session, viewController = new AbortController(), currentRoute, queryListener, otherCameras = [];
let isConfirmingDiscard = false, isDiscardConfirmed = false;

function abortView() {
  viewController.abort();
  currentRoute = queryListener = undefined;
  return (viewController = new AbortController()).signal;
}

function createHouseView(context) {
  const container = h(".stack");
  import("./house.js").then(({ renderHouseView }) => context.signal.aborted || renderHouseView(container, context));
  return container;
}

function createLayout(current, content) {
  const createTab = (name) => h("a", { href: `${name === "cameras" && IS_MEMBER_PAGE ? "../../" : ""}#${name}`, "aria-current": name === current && "page" }, createIcon(name), capitalise(name));
  // Use the current hostname, because the device's own name may not resolve in this browser.
  const createCameraLink = ({ name, scheme, port }) => h("a", { href: `${scheme}://${location.hostname}:${port}/` }, h("bdi", name));
  return h(".frame",
    h("aside", h("a.brand", { href: "#live" }, h("img", { src: "static/logo.svg", alt: "", width: 32, height: 32 }),
      h("span", h("strong", h("bdi", state.settings.name)), h("small", "Scenewise"))), h("nav", Object.keys(TABS).map(createTab)),
      createReactiveSlot(() => otherCameras, () => otherCameras.length > 0 && h(".others", h("small", "Other cameras"), otherCameras.map(createCameraLink)))),
    h("main.stack", createConnectionBanner(), content));
}

/** Render the URL hash: #VIEW?QUERY, or #events/ID?QUERY and #cameras/CAMERA/ID?QUERY for an event dialog over the list. */
function renderRoute() {
  if (!session) return;
  const [path, query = ""] = location.hash.slice(1).split("?"), [route, ...ids] = path.split("/");
  if (!route && needsSetup(state.settings)) return location.replace("#setup");
  const name = Object.hasOwn(TABS, route) ? route : "live";
  closeDialogs();
  if (queryListener && currentRoute.startsWith(`${route}?`)) {
    if (currentRoute !== `${route}?${query}`) queryListener(new URLSearchParams(query));
    currentRoute = `${route}?${query}`;
  } else if (currentRoute !== `${route}?${query}`) {
    // A view that calls `onQueryChange` is updated in place, so that its controls keep the focus.
    const context = { signal: abortView(), query: new URLSearchParams(query), onQueryChange: (listener) => (queryListener = listener) };
    currentRoute = `${route}?${query}`;
    setChildren(root, route === "setup" ? createSetupView(context) : createLayout(name, TABS[name](context)));
    document.title = `${state.settings.name} · Scenewise`;
    scrollTo(0, 0);
  }
  const returnToList = () => (history.state?.isFirst ? location.replace(`#${name}?${query}`) : history.back());
  if (name === "events" && ids[0]) openEventDialog(ids[0], returnToList);
  if (name === "cameras" && ids[1]) import("./house.js").then(({ openHouseEventDialog }) => openHouseEventDialog(ids[0], ids[1], returnToList));
}

/** Render the new route, unless that would discard edits that the user wants to keep. */
async function handleHashChange({ oldURL }) {
  if (isDiscardConfirmed || !hasUnsavedEdits()) {
    isDiscardConfirmed = false;
    return renderRoute();
  }
  history.pushState(null, "", oldURL); // `hashchange` cannot be cancelled
  if (isConfirmingDiscard) return;
  isConfirmingDiscard = true;
  isDiscardConfirmed = await confirmAction("Discard your changes?", "They have not been saved.", "Discard");
  isConfirmingDiscard = false;
  if (isDiscardConfirmed) history.back();
}

function closeSession() {
  session?.abort();
  session = undefined;
  abortView();
  closeDialogs();
}

async function openSession() {
  closeSession();
  const controller = new AbortController();
  try {
    if (!(await get("session")).is_signed_in) return setChildren(root, createLoginView(openSession));
    await subscribeToState(controller.signal);
  } catch (error) {
    controller.abort();
    if (error.status === undefined) throw error;
    if (error.status === 401) return;
    return setChildren(root, h("main.login", createEmptyState("live", "The page could not be loaded", error.message), createButton("", "Try again", openSession)));
  }
  session = controller;
  renderRoute();
  if (IS_MEMBER_PAGE) return; // the links would name the hub's host
  otherCameras = (await get("cameras").catch(() => ({ cameras: [] }))).cameras;
  updateState();
}

history.replaceState({ isFirst: true }, ""); // going back from here might leave the page
addEventListener("hashchange", handleHashChange);
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
addEventListener("signedout", () => {
  if (root.querySelector(".login form")) return;
  closeSession();
  document.querySelector(".toast")?.remove();
  setChildren(root, createLoginView(openSession));
});
openSession();
