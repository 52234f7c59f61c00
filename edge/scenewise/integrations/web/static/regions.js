// The state of each region, with buttons that teach it, and a region's fields in the area form.

import { get, post } from "./api.js";
import { createIcon, h, setChildren, updateChildren } from "./dom.js";
import { state } from "./state.js";
import { bindLoader, createButton, createCard, createField, createInput, showToast } from "./widgets.js";
import { formatDateTime } from "./format.js";

export function createRegionCard(signal) {
  const slot = h(".contents");

  function renderRegions(report) {
    const regions = state.settings.regions.filter(({ name }) => Object.hasOwn(report, name));
    updateChildren(slot, [regions, report], () => regions.length > 0 && createCard("Region states", regions.map((region) => createRegionRow(region, report[region.name]))));
  }

  function createRegionRow({ name, states }, status) {
    const teachState = async (value) => {
      renderRegions(await post("regions", { region: name, state: value }));
      showToast(`Learned: this is ${value}.`);
    };
    return h(".stack", { role: "group", "aria-label": name },
      h(".row", h(".grow", h("strong", h("bdi", name)), h("small", describeStatus(status))), h(status.since === null ? "span.badge" : "span.badge.good", h("bdi", status.state))),
      h(".chips", states.map((value) => createButton("", [value === status.state && createIcon("check"), h("bdi", value)], () => teachState(value), { "aria-pressed": value === status.state }))));
  }

  return bindLoader(slot, () => [state.event_changes, state.settings.regions], async () => renderRegions(state.settings.regions.length ? await get("regions", signal) : {}));
}

function describeStatus({ since, untaught }) {
  if (since === null) return "Which is it now? Tap it, and the camera learns.";
  return untaught.length ? `When it is ${untaught.join(" or ")}, tap that too.` : `Since ${formatDateTime(since)}. Wrong? Tap the right one.`;
}

/** Create the fields of the region `original`. `getValues()` returns its settings. */
export function createRegionFields(original) {
  const states = createInput({ value: (original?.states ?? ["open", "closed"]).join(", "), required: true, oninput: () => renderOptions(notifyState.value) });
  const notifyState = h("select");
  const minutes = createInput({ type: "number", min: 0, max: 10080, step: "any", inputmode: "decimal", value: original?.notify_state ? original.notify_minutes ?? 10 : 10 });
  const minutesField = createField("For at least this many minutes", minutes);
  const listStates = () => states.value.split(/[,;]/).map((text) => text.trim()).filter(Boolean);
  const updateVisibility = () => (minutesField.hidden = !notifyState.value);

  function renderOptions(selected) {
    setChildren(notifyState, h("option", { value: "" }, "Never"), listStates().map((value) => h("option", { value, selected: value === selected }, value)));
    updateVisibility();
  }

  renderOptions(original?.notify_state);
  notifyState.addEventListener("change", updateVisibility);
  const getValues = () => ({ states: listStates(), ...(notifyState.value && { notify_state: notifyState.value, notify_minutes: +minutes.value }) });
  return Object.assign(h(".stack", createField("States", states, "Two to six, separated by commas."), createField("Notify when it is", notifyState), minutesField), { getValues });
}
