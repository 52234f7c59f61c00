// What the camera sees now, and why it does or does not alert.

import { get } from "./api.js";
import { createArmingCard } from "./arming.js";
import { h, setChildren } from "./dom.js";
import { createEventRow } from "./event.js";
import { createRegionCard } from "./regions.js";
import { Stage, createBoundingBox, listAreas } from "./stage.js";
import { bindState, state } from "./state.js";
import { createArmingBanners, createStatusBadge, createWarningBanners } from "./status.js";
import { bindLoader, createButton, createCard, createDefinitionList } from "./widgets.js";
import { capitalise, createLabelBadge, formatPercent, getLabelColour } from "./format.js";

const OUTLINE = "#ffffff";

const isMotion = (track) => track.label === "motion" && !track.is_alerting;

export function createLiveView({ signal, query }) {
  const isDebug = query.has("debug");
  const stage = new Stage(), summaryPanel = h(".stack", { style: { "min-height": "30px" } }); // as high when empty as with a count
  const pauseButton = createButton("plain.slim", "Pause", () => setChildren(pauseButton, (stage.isPaused = !stage.isPaused) ? "Resume" : "Pause"));

  function onView(view) {
    view.explanations?.sort((first, other) => isMotion(first) - isMotion(other));
    setChildren(stage.top, isDebug ? createDebugOverlay(view) : view.sightings.map((detection) => createBoundingBox(detection.box, view.frame_size, getLabelColour(detection.label), detection.label)));
    if (!isDebug) hideOverlappingLabels(stage.top);
    setChildren(summaryPanel, isDebug ? createExplanationList(view.explanations) : createCounts(view));
  }

  function onNoFrame() {
    setChildren(stage.top);
    setChildren(summaryPanel, h("p.quiet", "Nothing can be seen."));
  }

  bindState(stage.element, () => listAreas(state.settings), (areas) => stage.showAreas(areas));
  stage.play(signal, { isDebug, onView, onNoFrame });
  const createSegment = (title, href, isCurrent) => h("a", { href, "aria-current": isCurrent }, title);
  return [
    h("header.heading", h(".row", h("h1", "Live"), createStatusBadge()),
      h(".segments", createSegment("View", "#live", !isDebug), createSegment("Debug", "#live?debug", isDebug))),
    createWarningBanners(),
    h(".columns", h(".stack", stage.element, isDebug && createLegend()), h(".stack",
      createCard("", h(".row", h("h2.grow", isDebug ? "Tracks" : "In view"), isDebug && pauseButton), summaryPanel),
      !isDebug && createRegionCard(signal),
      !isDebug && createArmingCard(), createArmingBanners(),
      !isDebug && createCard("", h(".row", h("h2.grow", "Latest"), h("a", { href: "#events" }, "All events")), createRecentEvents(signal)))),
  ];
}

function createRecentEvents(signal) {
  const list = h(".list");
  return bindLoader(list, () => state.event_changes, async () => {
    const { events } = await get("events?limit=5", signal);
    setChildren(list, events.length ? events.map(createEventRow) : h("p.quiet", "No events yet."));
  });
}

/** Hide each label in `layer` that overlaps an earlier one. */
function hideOverlappingLabels(layer) {
  const shown = [];
  for (const [name, a] of [...layer.querySelectorAll("bdi")].map((name) => [name, name.getBoundingClientRect()])) {
    name.hidden = shown.some((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
    if (!name.hidden) shown.push(a);
  }
}

function createCounts(view) {
  const listNonZeroCounts = (byLabel) => Object.entries(byLabel).filter(([, count]) => count);
  const formatCounts = (byLabel) => listNonZeroCounts(byLabel).map(([label, count]) => `${label} ${count}`).join(", ") || "empty";
  const labelCounts = listNonZeroCounts(view.counts.labels);
  return [
    h(".chips.tally", labelCounts.length ? labelCounts.map(([label, count]) => h("span", createLabelBadge(label), h("b", count))) : h("p.quiet", "Nobody, just now.")),
    Object.keys({ ...view.counts.zones, ...view.counts.lines }).length > 0 && createDefinitionList([
      ...Object.entries(view.counts.zones).map(([name, byLabel]) => [name, formatCounts({ ...byLabel, parked: view.counts.parked?.[name], parcel: view.counts.parcels?.[name] })]),
      ...Object.entries(view.counts.lines).map(([name, crossed]) => [name, `${crossed.in} in, ${crossed.out} out today`]),
    ]),
  ];
}

function createDebugOverlay({ motion, explanations, frame_size }) {
  return [
    motion && h("img.motion", { src: `data:image/png;base64,${motion}`, alt: "" }),
    explanations.map((track, index) =>
      createBoundingBox(track.box, frame_size, track.is_alerting ? getLabelColour(track.label) : OUTLINE, `${index + 1}`, isMotion(track) ? "faint" : !track.is_alerting && "dashed")),
  ];
}

function createExplanationList(explanations) {
  if (!explanations.length) return h("p.quiet", "Nothing is being tracked. Motion is tinted first, and gets a box once the detector finds an object there.");
  return h(".list.reasons", explanations.map((track, index) => h(isMotion(track) ? ".row.motion" : ".row", h("b.number", index + 1),
    h(".grow", createLabelBadge(track.label), " ", !isMotion(track) && h("span.quiet", formatPercent(track.score)), h("small", capitalise(track.reason))),
    createOutcomeBadge(track))));
}

function createOutcomeBadge({ is_alerting }) {
  if (!is_alerting || !state.settings.alerts) return h("span.badge", is_alerting ? "Alerts off" : "No alert");
  return state.health.arming === "armed" ? h("span.badge.good", "Alert") : h("span.badge", "Recorded only");
}

function createLegend() {
  const createLegendItem = (style, text) => h("span", h(`i.${style}`), text);
  return h(".legend", createLegendItem("moving", "Moving"), createLegendItem("changed", "Foreground"), createLegendItem("solid", "Alerts"), createLegendItem("dashed", "Does not alert"));
}
