// The learned detectors: where each class occurs and at what size, and the request for a first label.

import { post } from "./api.js";
import { h, svg } from "./dom.js";
import { createButton, createCard, createEmptyState } from "./widgets.js";
import { OBJECT_CLASSES, capitalise, createLabelBadge, formatCount, getLabelColour } from "./format.js";

const STATUSES = {
  collecting: ["Collecting", "It needs more examples before it can search for itself."],
  trial: ["On trial", "It searches, but raises no alert until its finds have been checked."],
  trusted: ["Trusted", "Its finds raise alerts, beside those of the networks."],
  proven: ["Proven", "It does the searching, and the networks only spot-check it."],
};
const MAX_CELL_OPACITY = 0.7;

export const isDetectorTrusted = ({ status }) => status === "trusted" || status === "proven";

export function createDetectorsCard({ detectors, frame_size: frameSize }, downloadDetector) {
  if (!detectors.length) {
    return createCard("What it has learned", createEmptyState("learning", "Nothing yet", "Once a few people, vehicles or animals have passed, the camera trains a detector for this view."));
  }
  return createCard("What it has learned",
    h("small", "Shading shows where each kind goes, and the boxes show its size there."),
    h(".detectors", detectors.map((detector) => createDetector(detector, frameSize))),
    detectors.some(isDetectorTrusted) && createButton("", "Download the detector", downloadDetector));
}

function createDetector(detector, frameSize) {
  const { label, lighting, status, seeds, min_seeds: minSeedCount, found, found_exclusively: exclusiveCount } = detector;
  const [title, description] = STATUSES[status];
  const progress = isDetectorTrusted(detector)
    ? `It has found ${found.toLocaleString()}, and the networks had not recognised ${exclusiveCount.toLocaleString()} of them.`
    : `${formatCount(seeds, "visitor")} so far${seeds < minSeedCount ? `, of at least ${minSeedCount}` : ""}.`;
  return h(".detector",
    h(".row", h(".grow", createLabelBadge(label), ` by ${lighting}`), h(isDetectorTrusted(detector) ? "span.badge.good" : "span.badge", title)),
    frameSize && createMap(detector, frameSize), h("small", `${description} ${progress}`));
}

function createMap({ label, lighting, occupancy, boxes }, [width, height]) {
  const maxCount = Math.max(...occupancy.flat()), cellWidth = width / occupancy[0].length, cellHeight = height / occupancy.length;
  const createCell = (count, row, column) => count > 0 && svg("rect", {
    x: column * cellWidth, y: row * cellHeight, width: cellWidth, height: cellHeight, opacity: MAX_CELL_OPACITY * Math.sqrt(count / maxCount),
  });
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Positions and sizes: ${label} by ${lighting}`, style: { "--colour": getLabelColour(label) } },
    svg("g", { class: "occupancy" }, occupancy.map((counts, row) => counts.map((count, column) => createCell(count, row, column)))),
    svg("g", { class: "sizes" }, boxes.map(([x, y, boxWidth, boxHeight]) => svg("rect", { x, y, width: boxWidth, height: boxHeight }))));
}

/** Return a card for each lighting in `unnamedCounts`, with its `images`. */
export function createNamingCards(unnamedCounts, images, runModelAction) {
  return Object.entries(unnamedCounts).map(([lighting, count]) => {
    const nameObjects = (label) => runModelAction(post("model/name", { label, lighting }),
      label === "nothing" ? "The camera will not ask again." : `The camera now learns them as “${label}”.`);
    return createCard("What are these?",
      h("p", `${count} similar things have passed by ${lighting}, and the camera recognised none of them. Name them, and it learns to find them.`),
      h(".gallery.unnamed", images.filter((image) => image.lighting === lighting).map(({ jpeg }) => h("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "Unnamed object" }))),
      h(".naming", [...OBJECT_CLASSES, "nothing"].map((label) => createButton("", capitalise(label), () => nameObjects(label)))));
  });
}
