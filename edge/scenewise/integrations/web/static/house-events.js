// One list of all cameras' events. Each camera's page is merged into it on arrival.

import { sleep } from "./api.js";
import { h, setChildren, updateChildren } from "./dom.js";
import { createEventCard } from "./event.js";
import { getDayRange } from "./events.js";
import { formatDay, formatSentence } from "./format.js";
import { getApiPrefix, house, readMessages, subscribeToHouse } from "./house-state.js";
import { bindState } from "./state.js";
import { createButton, createEmptyState, createInput, showToast } from "./widgets.js";

const PAGE_SIZE = 48;
const MAX_EVENTS = 960; // a camera returns at most 1000 per request
const COALESCE_MS = 200; // the longest that one camera's page waits for the others'

export function createEventList(signal, query) {
  const list = h(".stack"), notices = h(".contents"), filterBar = createFilterBar(query);
  const moreButton = createButton("more", "Show older", () => {
    limit += PAGE_SIZE;
    requestStalePages();
  }, { hidden: true });
  const limitNote = h("p.quiet", { hidden: true }, "Choose a day to see older events.");
  const pages = new Map(), requestedVersions = new Map(), pendingIds = new Set(), thumbnailQueues = new Map();
  let limit = PAGE_SIZE, cards = new Map(), thumbnails = new Map(), renderTimer;
  let resolveFirstRender;

  const listCameras = () => [...house.cameras.values()].filter(({ id }) => !query.get("camera") || id === query.get("camera"));
  const getVersion = (camera) => JSON.stringify([limit, camera.state?.event_changes, Boolean(camera.problem)]);

  /** Request the pages that are out of date in one response, with at most one pending request per camera. */
  async function requestStalePages() {
    const isStale = (camera) => requestedVersions.get(camera.id) !== getVersion(camera) && !(camera.problem && requestedVersions.has(camera.id));
    const cameras = listCameras().filter((camera) => !pendingIds.has(camera.id) && isStale(camera));
    if (!cameras.length || signal.aborted) return;
    for (const camera of cameras) {
      pendingIds.add(camera.id);
      requestedVersions.set(camera.id, getVersion(camera));
    }
    const unansweredIds = new Set(cameras.map(({ id }) => id));
    const parameters = new URLSearchParams({ ...getDayRange(query.get("day")), label: query.get("label") ?? "", limit, camera: [...unansweredIds] });
    const releaseCamera = async (id, shouldRetry) => {
      unansweredIds.delete(id);
      if (shouldRetry) requestedVersions.set(id, "");
      await sleep(shouldRetry ? 3 : 1); // limits the request rate of a busy or failing camera
      pendingIds.delete(id);
      requestStalePages();
    };
    try {
      for await (const page of readMessages(`house/events?${parameters}`, signal)) {
        pages.set(page.camera, page.problem ? { ...pages.get(page.camera), problem: page.problem } : page);
        releaseCamera(page.camera, Boolean(page.problem));
        if (unansweredIds.size) scheduleRender();
        else renderEvents();
      }
    } catch (error) {
      if (error.status) showToast(error.message, { isError: true });
      else if (error.status === undefined && !signal.aborted) throw error;
    }
    unansweredIds.forEach((id) => releaseCamera(id, true));
  }

  function scheduleRender() {
    renderTimer ??= setTimeout(renderEvents, COALESCE_MS);
  }

  function renderEvents() {
    clearTimeout(renderTimer);
    renderTimer = undefined;
    resolveFirstRender();
    const cameras = listCameras(), loadedPages = cameras.map(({ id }) => pages.get(id)).filter((page) => page?.events);
    const allEvents = loadedPages.flatMap(({ camera, events }) => events.map((event) => ({ ...event, camera }))).sort((a, b) => b.start - a.start);
    const events = allEvents.slice(0, limit), hasMore = allEvents.length > limit || loadedPages.some((page) => page.next != null);
    [moreButton.hidden, limitNote.hidden] = [!hasMore || limit >= MAX_EVENTS, !hasMore || limit < MAX_EVENTS];
    filterBar.updateOptions(loadedPages.flatMap((page) => page.labels));
    const waitingCameras = cameras.filter((camera) => !pages.has(camera.id) && !camera.problem);
    setChildren(notices, waitingCameras.length > 0 && h("small", `Waiting for ${waitingCameras.map(({ name }) => name).join(", ")}…`), cameras.map((camera) => {
      const problem = camera.problem ?? pages.get(camera.id)?.problem;
      return problem && h("p.banner", "Events of ", h("bdi", camera.name), ` may be missing. ${formatSentence(problem)}`);
    }));
    const keys = events.map((event) => JSON.stringify([formatDay(event.start), event]));
    if (keys.length && keys.join() === [...cards.keys()].join()) return;
    cards = new Map(keys.map((key, index) => [key, cards.get(key) ?? createCard(events[index])]));
    const days = new Map(events.map((event) => [formatDay(event.start), h(".events")]));
    events.forEach((event, index) => days.get(formatDay(event.start)).append(cards.get(keys[index])));
    setChildren(list, [...days].map(([heading, grid]) => [h("h2.day", heading), grid]),
      !events.length && !waitingCameras.length && createEmptyState("events", "No events", "Try another camera, label or day."));
    thumbnails = new Map([...thumbnails].filter(([, image]) => list.contains(image)));
  }

  function createCard(event) {
    const camera = house.cameras.get(event.camera), card = createEventCard({ ...event, apiPrefix: getApiPrefix(camera) }, query);
    card.href = `#cameras/${camera.id}/${encodeURIComponent(event.id)}?${query}`;
    setChildren(card.querySelector(".caption .one-line"), h("bdi", camera.name), event.zones.length > 0 && ` · ${event.zones.join(", ")}`);
    const image = card.querySelector("img");
    if (thumbnails.get(image?.src)?.isConnected) image.replaceWith(thumbnails.get(image.src)); // an update of the event loads nothing
    else if (image) enqueueThumbnail(camera.id, image);
    return card;
  }

  /** Load one thumbnail at a time per camera, so that a slow camera occupies only one of the browser's connections. */
  function enqueueThumbnail(cameraId, image) {
    const source = image.src;
    thumbnails.set(source, image);
    image.removeAttribute("src");
    const loadImage = () => image.isConnected && Object.assign(image, { loading: "eager", src: source }).decode().catch(() => {});
    thumbnailQueues.set(cameraId, (thumbnailQueues.get(cameraId) ?? Promise.resolve()).then(loadImage));
  }

  // The state stream opens one more connection to each camera, which would delay the list.
  subscribeToHouse(signal, { streamStart: new Promise((resolve) => (resolveFirstRender = resolve)) });
  bindState(list, () => listCameras().map((camera) => [camera.id, camera.name, getVersion(camera)]), () => {
    requestStalePages();
    if (house.cameras.size) scheduleRender();
  });
  return [filterBar, notices, list, moreButton, limitNote];
}

function createFilterBar(query) {
  const [cameraList, labelList] = ["Camera", "Label"].map((title) => h("select", { name: title.toLowerCase(), "aria-label": title }));
  // While a date is being typed it changes at each digit, so wait for a whole year.
  const onchange = ({ target }) => (target.name !== "day" || !target.value.startsWith("0")) &&
    (location.hash = `cameras?${new URLSearchParams([["view", "events"], ...[...new FormData(bar)].filter(([, value]) => value)])}`);
  const bar = h("form.filters", { onchange, onsubmit: (event) => event.preventDefault() }, cameraList, labelList,
    createInput({ type: "date", name: "day", "aria-label": "Day", value: query.get("day") }));
  const setOptions = (select, options) => updateChildren(select, options, () =>
    options.map(([value, text]) => h("option", { value, selected: value === query.get(select.name) }, text)));

  function updateOptions(labels) {
    setOptions(cameraList, [["", "All cameras"], ...[...house.cameras.values()].map(({ id, name }) => [id, name])]);
    setOptions(labelList, [["", "All labels"], ...[...new Set([...labels, query.get("label")])].filter(Boolean).sort().map((label) => [label, label === "clutter" ? "nothing" : label])]);
  }

  updateOptions([]);
  return Object.assign(bar, { updateOptions });
}
