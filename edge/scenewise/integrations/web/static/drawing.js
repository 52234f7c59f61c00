// Placing and moving the corners of one shape, by finger, mouse or keyboard.

import { h, setChildren } from "./dom.js";
import { computeCentroid, toCssPosition } from "./stage.js";

const MAX_POINTS = 100;
const KEYBOARD_STEP = 0.01;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// A pointer rarely hits the image edge, which a mask must reach. The larger distance applies.
const EDGE_SNAP_FRACTION = 0.02;
const TOUCH_EDGE_SNAP_PX = 16;
const TAP_TOLERANCE_PX = 6; // maximum movement or offset of a tap

const measureDistance = (first, other) => Math.hypot(first.clientX - other.clientX, first.clientY - other.clientY);
const clampFraction = (value) => Math.round(Math.min(Math.max(value, 0), 1) * 1000) / 1000;
const snapToEdge = (value, margin) => (value < margin ? 0 : value > 1 - margin ? 1 : clampFraction(value));

export class Drawing {
  #activeIndex;
  #pointerDown;
  #listeners = new AbortController();

  constructor(stage, areaType, points, onChange) {
    Object.assign(this, { stage, points, onChange, isLine: areaType === "lines", isNew: !points.length });
    this.#activeIndex = points.length - 1;
    this.layer = h(`.handles.${areaType}`);
    stage.element.append(this.layer);
    stage.element.classList.add("drawing");
    // Use pointer events: mobile browsers retarget `click` to the nearest handle.
    const listen = (type, listener) => stage.element.addEventListener(type, listener, { signal: this.#listeners.signal });
    listen("pointerdown", (event) => (this.#pointerDown = event.button === 0 && event.target === stage.element ? event : null));
    listen("pointerup", (event) => this.#pointerDown && measureDistance(this.#pointerDown, event) < TAP_TOLERANCE_PX && this.#addPoint(this.#toRelativePoint(event)));
    this.#renderHandles();
  }

  get isComplete() {
    return this.points.length >= (this.isLine ? 2 : 3);
  }

  close() {
    this.#listeners.abort();
    this.layer.remove();
    this.stage.element.classList.remove("drawing");
  }

  removeCorner() {
    this.points.splice(this.#activeIndex, 1);
    this.#commitChange(this.points.length - 1);
  }

  /** Insert a vertex after the active one: at the edge's midpoint, or offset while the shape is incomplete. */
  insertCorner() {
    const { points } = this, point = points[this.#activeIndex];
    if (points.length >= (this.isLine ? 2 : MAX_POINTS)) return;
    const offsetPoint = point.map((value, axis) => (axis === points.length - 1 ? value + (value < 0.5 ? 0.1 : -0.1) : value));
    points.splice(this.#activeIndex + 1, 0, (this.isComplete ? computeCentroid([point, points[(this.#activeIndex + 1) % points.length]]) : offsetPoint).map(clampFraction));
    this.#commitChange(this.#activeIndex + 1);
  }

  reverse() {
    this.points.reverse();
    this.#commitChange(1);
  }

  /** Add a default shape, for keyboard users. */
  addDefaultShape() {
    this.points.push(...(this.isLine ? [[0.3, 0.5], [0.7, 0.5]] : [[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]]));
    this.#commitChange(0);
  }

  #toRelativePoint({ clientX, clientY, pointerType }) {
    const { left, top, width, height } = this.stage.element.getBoundingClientRect();
    const getMargin = (side) => Math.max(EDGE_SNAP_FRACTION, pointerType === "touch" ? TOUCH_EDGE_SNAP_PX / side : 0);
    return [snapToEdge((clientX - left) / width, getMargin(width)), snapToEdge((clientY - top) / height, getMargin(height))];
  }

  #addPoint(point) {
    const canAdd = this.points.length < (this.isLine ? 2 : MAX_POINTS) && (this.isNew || !this.isComplete);
    if (canAdd) this.#commitChange(this.points.push(point) - 1);
    return canAdd;
  }

  #commitChange(current) {
    this.#activeIndex = current;
    this.#renderHandles();
    this.onChange();
    this.layer.querySelector(".current")?.focus({ preventScroll: true });
  }

  #renderHandles() {
    const { points } = this;
    // On a new shape, a tap between two corners is far more often meant as the next corner.
    const canSplit = !this.isLine && !this.isNew && this.isComplete && points.length < MAX_POINTS;
    const midpoints = canSplit ? points.map((point, index) => computeCentroid([point, points[(index + 1) % points.length]])) : [];
    setChildren(this.layer,
      midpoints.map((point, index) => h("span.handle.between", {
        style: toCssPosition(point),
        onpointerdown: (event) => this.#startDrag(event, index + 1, points.splice(index + 1, 0, point.map(clampFraction))),
      })),
      points.map((point, index) => h(index === this.#activeIndex ? "button.handle.current" : "button.handle", {
        style: toCssPosition(point),
        "aria-label": `Corner ${index + 1}`,
        onpointerdown: (event) => this.#startDrag(event, index),
        onfocus: () => (this.#activeIndex = index),
        onkeydown: (event) => this.#handleKey(event, index),
      })));
  }

  #startDrag(pointerDown, index) {
    const { target } = pointerDown, { x, y, width, height } = target.getBoundingClientRect();
    let hasMoved = false;
    target.setPointerCapture(pointerDown.pointerId);
    target.onpointermove = (event) => {
      if (!(hasMoved ||= measureDistance(pointerDown, event) >= TAP_TOLERANCE_PX)) return;
      Object.assign(target.style, toCssPosition((this.points[index] = this.#toRelativePoint(event))));
      this.onChange();
    };
    // Handles are touch-sized, so the next vertex of a small shape can lie inside one.
    const isOffCentre = measureDistance(pointerDown, { clientX: x + width / 2, clientY: y + height / 2 }) > TAP_TOLERANCE_PX;
    target.onpointerup = target.onpointercancel = ({ type }) => {
      if (!(type === "pointerup" && !hasMoved && isOffCentre && this.#addPoint(this.#toRelativePoint(pointerDown)))) this.#commitChange(index);
    };
  }

  #handleKey(event, index) {
    if (event.key === "Delete" || event.key === "Backspace") {
      this.removeCorner();
    } else if (["Enter", "Insert", "+"].includes(event.key)) {
      this.insertCorner();
    } else if (event.key in ARROWS) {
      this.points[index] = this.points[index].map((value, axis) => clampFraction(value + ARROWS[event.key][axis] * KEYBOARD_STEP));
      this.#commitChange(index);
    } else return;
    event.preventDefault();
  }
}
