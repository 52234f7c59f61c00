// Editing one zone, line, ignored area or mask.

import { ApiError, get } from "./api.js";
import { createIcon, h, setChildren } from "./dom.js";
import { Drawing } from "./drawing.js";
import { createRegionFields } from "./regions.js";
import { AREA_TYPES, listAreas } from "./stage.js";
import { bindState, isEqual, saveSettings, state } from "./state.js";
import { confirmAction, createButton, createCheckboxGroup, createField, createForm, createInput, createStatusLine, guardEdits, showToast } from "./widgets.js";
import { OBJECT_CLASSES } from "./format.js";

const ANCHOR_HINTS = {
  zones: "Draw on the ground: someone is inside when their feet or wheels are.",
  lines: "Draw on the ground: someone crosses when their feet or wheels do.",
  regions: "Draw closely around what changes. If you move a corner later, teach its states again.",
  ignore: "Something is inside when its feet or wheels are.",
};

const getOrientation = ({ rotation, flip }) => [rotation, flip];

export function createAreaForm({ stage, areaType, original, onDone, cancelLabel = "Cancel" }) {
  const points = structuredClone(original?.points ?? []), view = getOrientation(state.settings);
  const isLine = areaType === "lines", regionFields = areaType === "regions" && createRegionFields(original);
  const needsName = isLine || areaType === "zones" || areaType === "regions";
  const drawing = new Drawing(stage, areaType, points, renderEditor);
  let isClosed = false;
  let unconfirmedPoints; // points of a save request whose response may have been lost

  const name = createInput({ value: original?.name, maxlength: 40, required: needsName, placeholder: { zones: "Driveway", lines: "Gate", regions: "Gate" }[areaType] ?? "Optional", autocapitalize: "sentences" });
  const labels = createCheckboxGroup("Only for these (none chosen means all that alert)", [...new Set([...OBJECT_CLASSES, ...state.settings.known_labels, ...(original?.labels ?? [])])], original?.labels ?? []);
  const seconds = createInput({ type: "number", min: 0, max: 3600, step: "any", inputmode: "decimal", value: original?.seconds ?? 0 });
  const parcels = h("input.switch", { type: "checkbox", role: "switch", "aria-label": "Report parcels", checked: Boolean(original?.parcels) });
  const parcelsRow = h("label.row", h("span.grow", h("strong", "Report parcels"), h("small", "When a visitor leaves something here, and when it is taken.")), parcels);
  const options = h("details", { open: Boolean(original?.labels || original?.seconds) }, h("summary", createIcon("next"), "More options"), h(".stack", labels,
    areaType === "zones" && createField("Least seconds inside", seconds, "Raise it to leave out those who only pass through.")));
  const instructions = h("p.quiet"), tools = h(".tools"), statusLine = createStatusLine();

  function showAreas() {
    stage.showAreas([...listAreas(state.settings).filter(({ area }) => !isEqual(area, original)), { areaType, area: { points }, isSelected: true }]);
  }

  function renderEditor() {
    showAreas();
    if (!drawing.isComplete) setChildren(instructions, isLine ? "Tap the picture at each end of the line." : "Tap the picture at each corner, three or more.");
    else if (isLine) setChildren(instructions, "Drag its ends to move them. The arrow shows which way is in.");
    else setChildren(instructions, original ? "Drag a corner to move it, or a small dot to add one." : "Tap for more corners, or drag one to move it.");
    setChildren(tools, !points.length ? createButton("plain", isLine ? "Start with a level line" : "Start with a rectangle", () => drawing.addDefaultShape())
      : isLine && drawing.isComplete ? createButton("plain", "Swap in and out", () => drawing.reverse())
      : [createButton("plain", "Add corner", () => drawing.insertCorner()), createButton("plain", "Remove corner", () => drawing.removeCorner())]);
  }

  function closeEditor() {
    isClosed = true;
    drawing.close();
    onDone();
  }

  async function replaceArea(area) {
    const savedArea = state.settings[areaType].find((other) => isEqual(other.points, unconfirmedPoints));
    try {
      await saveSettings("POST", `areas/${areaType}`, { old: savedArea ?? original, new: area, view });
    } catch (error) {
      if (!error.status) unconfirmedPoints = structuredClone(points);
      if (area && error.code === "edit_conflict") {
        // Take the stored area as the new base, so that the next save replaces it.
        const storedAreas = (await get("settings"))[areaType];
        original = storedAreas.find((other) => (other.name && other.name === original?.name) || isEqual(other.points, original?.points));
        throw new ApiError(`${error.message} Save again to keep your version.`, error.status);
      }
      throw error;
    }
    closeEditor();
  }

  function readArea() {
    const area = { name: name.value.trim() || undefined, points };
    if (regionFields) return { ...area, ...regionFields.getValues() };
    if (areaType !== "masks" && labels.getSelected().length) area.labels = labels.getSelected();
    if (areaType === "zones" && +seconds.value) area.seconds = +seconds.value;
    if (areaType === "zones" && parcels.checked) area.parcels = true;
    return area;
  }

  async function submit() {
    if (!drawing.isComplete) return statusLine.showError(`Draw the ${AREA_TYPES[areaType].noun} on the picture first.`);
    await replaceArea(readArea());
  }

  async function deleteArea() {
    const consequence = areaType === "masks" ? "What it hides will be shown and recorded from now on." : "Past events stay as they are.";
    if (await confirmAction(`Delete this ${AREA_TYPES[areaType].noun}?`, consequence, "Delete")) await replaceArea(null);
  }

  renderEditor();
  const element = createForm(statusLine, submit,
    h("div", instructions, ANCHOR_HINTS[areaType] && h("small", ANCHOR_HINTS[areaType]), h("small.keys", "Arrow keys move a corner, Enter adds one, and Delete removes it."), tools),
    createField("Name", name), areaType === "zones" && parcelsRow, regionFields || (areaType !== "masks" && options), statusLine,
    h(".actions.pinned", original && createButton("plain.danger.first", "Delete", deleteArea), createButton("", cancelLabel, closeEditor), h("button.button.primary", "Save")));
  const initialArea = structuredClone(readArea());
  guardEdits(element, () => !isClosed && !isEqual(readArea(), initialArea));
  return bindState(element, () => [getOrientation(state.settings), listAreas(state.settings)], ([current]) => {
    if (isEqual(current, view)) return showAreas();
    closeEditor();
    showToast("The picture has been turned, so this drawing was not saved.", { isError: true });
  });
}
