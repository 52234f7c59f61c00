// The live image, with area and bounding box overlays.

import { get, sleep, waitUntilVisible } from "./api.js";
import { createIcon, h, setChildren, svg } from "./dom.js";
import { bindState, state } from "./state.js";
import { capitalise } from "./format.js";

export const AREA_TYPES = {
  zones: { noun: "zone", title: "Zone", purpose: "Counts what is inside" },
  lines: { noun: "line", title: "Line", purpose: "Counts crossings each way" },
  ignore: { noun: "ignored area", title: "Ignore", purpose: "No alert begins here" },
  masks: { noun: "privacy mask", title: "Privacy mask", purpose: "Never seen or stored" },
  regions: { noun: "region", title: "Region state", purpose: "Is the gate open or closed?" },
};

const REQUEST_TIMEOUT_SECONDS = 15; // a broken connection may never report an error
const TIMEOUT_RESPONSE = { problem: "the camera does not answer" };

export const toCssPosition = ([x, y]) => ({ left: `${x * 100}%`, top: `${y * 100}%` });
/** Position a label at a point, shifted in proportion to it so that the label stays inside the image. */
const toLabelPosition = ([x, y]) => ({ ...toCssPosition([x, y]), translate: `${-x * 100}% ${-y * 100}%` });
export const computeCentroid = (points) => [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
export const listAreas = (settings) => Object.keys(AREA_TYPES).flatMap((areaType) => (settings[areaType] ?? []).map((area) => ({ areaType, area })));

export class Stage {
  #image = h("img.picture", { alt: "The camera's view", draggable: "false", hidden: true });
  #notice = h(".notice", { role: "status" }, "Waiting for a picture…");
  #shapes = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  #names = h(".layer");
  #areas = [];
  #aspectRatio = 4 / 3;
  isPaused = false;
  top = h(".layer");
  element = h(".stage", this.#image, this.#shapes, this.#names, this.top, this.#notice);

  /** Poll frames until `signal` aborts, one request at a time, so a slow link lowers the frame rate. */
  async play(signal, { isDebug = false, onView = () => {}, onNoFrame = () => {} } = {}) {
    // Requests to a hung service do not fail, which would leave a stale frame visible.
    bindState(this.#notice, () => state.problem, (problem) => problem && (this.#showNotice(problem), onNoFrame()));
    for (let after = 0; !signal.aborted; await waitUntilVisible()) {
      while (this.isPaused && !signal.aborted) await sleep(0.1);
      try {
        const view = await Promise.race([get(`live?after=${after}&debug=${+isDebug}`, signal), sleep(REQUEST_TIMEOUT_SECONDS).then(() => TIMEOUT_RESPONSE)]);
        if (this.isPaused) continue;
        if (view.jpeg) {
          after = view.serial;
          await this.#showFrame(view);
          onView(view);
        } else {
          this.#showNotice(capitalise(view.problem));
          onNoFrame();
        }
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === undefined) throw error;
        this.#showNotice(error.message);
        onNoFrame();
        await sleep(2);
      }
    }
  }

  showAreas(areas) {
    this.#areas = areas;
    setChildren(this.#shapes, areas.map(({ areaType, area, isSelected }) =>
      svg(areaType === "lines" ? "polyline" : "polygon", { class: `${areaType} ${isSelected ? "chosen" : ""}`, points: area.points.join(" ") })));
    setChildren(this.#names, areas.filter(({ area }) => area.points.length > 1).map(({ areaType, area, isSelected }) => {
      if (areaType === "lines") return this.#createLineLabel(area, isSelected);
      return !isSelected && area.name && h(`bdi.area-name.${areaType}`, { style: toLabelPosition(computeCentroid(area.points)) }, area.name);
    }));
  }

  #createLineLabel({ name, points: [[x0, y0], [x1, y1]] }, isSelected) {
    const inward = Math.atan2(y1 - y0, (x1 - x0) * this.#aspectRatio) + Math.PI / 2;
    const arrow = h("span.arrow", { style: { rotate: `${inward}rad` } }, createIcon("next"));
    return h("span.area-name.lines", { style: toLabelPosition(computeCentroid([[x0, y0], [x1, y1]])) }, !isSelected && h("bdi", `${name} ·`), "in", arrow);
  }

  async #showFrame({ jpeg, frame_size: [width, height] }) {
    this.#image.src = `data:image/jpeg;base64,${jpeg}`;
    await this.#image.decode().catch(() => {}); // decoding fails after the view is removed
    this.#image.hidden = false;
    this.#notice.hidden = true;
    if (width / height !== this.#aspectRatio) {
      this.element.style.setProperty("--ratio", (this.#aspectRatio = width / height));
      this.showAreas(this.#areas);
    }
  }

  #showNotice(message) {
    setChildren(this.#notice, message).hidden = false;
  }
}

export function createBoundingBox([x, y, width, height], [frameWidth, frameHeight], colour, text, className = "") {
  const style = { ...toCssPosition([x / frameWidth, y / frameHeight]), width: `${(width / frameWidth) * 100}%`, height: `${(height / frameHeight) * 100}%`, "--colour": colour };
  const classes = [className && `.${className}`, y < frameHeight * 0.12 && ".high", x > frameWidth / 2 && ".right"].filter(Boolean).join("");
  return h(`.box${classes}`, { style }, h("bdi", text));
}
