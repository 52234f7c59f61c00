import { createConnectionForm } from "./connections.js";
import { h } from "./dom.js";
import { createNotifyForm } from "./notifications.js";
import { createSecurityCard } from "./security.js";
import { bindControl, state } from "./state.js";
import { confirmAction, createCard, createCheckboxGroup, createDefinitionList, createFlagWarning, createReactiveSlot, createSettingToggle, createToggle, saveWithToast } from "./widgets.js";
import { OBJECT_CLASSES, capitalise, formatCount, formatDuration } from "./format.js";

const ROTATIONS = [[0, "Upright"], [90, "90° right"], [180, "180°"], [270, "90° left"]];
const FLIPS = [["none", "No"], ["horizontal", "Left to right"], ["vertical", "Upside down"]];
const DAYS = [0, 1, 3, 7, 14, 30, 90];

export function createSettingsView() {
  const listRetentionOptions = () => [...new Set([...DAYS, state.settings.media_days])].sort((a, b) => a - b)
    .map((count) => [count, count ? formatCount(count, "day") : "Not at all"]);
  return [
    h("header.heading", h("h1", "Settings")),
    h(".halves",
      h(".stack",
        createCard("Source", createConnectionForm("source"), h(".list.apart",
          createSettingSelect("rotation", "Turn the picture", () => ROTATIONS), createSettingSelect("flip", "Flip the picture", () => FLIPS))),
        createCard("Events", createLabelSelector(), createFlagWarning("labels"), createSensitivitySlider(), createFlagWarning("sensitivity"), h(".list",
          createSettingToggle("clips", "Clips", "A video of each event"),
          createSettingToggle("clip_sound", "Sound in clips", "Recording speech is restricted in many places"),
          createSettingSelect("media_days", "Keep pictures and clips", listRetentionOptions,
            (count) => count < state.settings.media_days && `${count ? "Older pictures" : "Pictures"} and clips are erased now, except those of kept events and of lessons.`)))),
      h(".stack",
        createCard("Notifications", createNotifyForm(), createNotifyFilters(), h(".list.apart",
          createSettingSelect("notify_cooldown_minutes", "Cool-down after five in an hour", listCooldownOptions))),
        createCard("Broker", createConnectionForm("broker"), h(".list.apart",
          createToggle("Obey commands", "From Home Assistant, and from anyone else who can publish to the broker",
            () => state.settings.obeys_commands, (mqtt_commands) => saveWithToast({ mqtt_commands })))),
        createCard("Health", createReactiveSlot(listHealthRows, createDefinitionList)),
        createSecurityCard())),
  ];
}

function createSettingSelect(key, title, options, getWarning = () => "") {
  const onchange = async () => {
    const value = JSON.parse(list.value), warning = getWarning(value);
    if (!warning || (await confirmAction("Are you sure?", warning, "Go ahead"))) saveWithToast({ [key]: value });
    else renderValue(state.settings[key]);
  };
  const list = h("select", { "aria-label": title, onchange });
  const renderValue = (current) => list.replaceChildren(...options().map(([value, text]) => h("option", { value: JSON.stringify(value), selected: value === current }, text)));
  return h("label.row", h("strong.grow", title), bindControl(list, () => state.settings[key], renderValue));
}

const listCooldownOptions = () => [...new Set([0, 1, 5, 15, 60, state.settings.notify_cooldown_minutes])].sort((a, b) => a - b)
  .map((minutes) => [minutes, minutes ? formatCount(minutes, "minute") : "None"]);

function createNotifyFilters() {
  const createFilter = (key, title, listNames) => createReactiveSlot(() => [...new Set([...listNames(), ...state.settings[key]])], (names) => {
    const group = createCheckboxGroup(title, names, [], () => saveWithToast({ [key]: group.getSelected() }));
    return names.length > 0 && bindControl(group, () => state.settings[key], group.setSelected);
  });
  return [
    createFilter("notify_labels", "Only these labels, if any is ticked", () => state.settings.known_labels),
    createFilter("notify_zones", "Only these zones and lines, if any is ticked", () => [...state.settings.zones, ...state.settings.lines].map(({ name }) => name)),
  ];
}

function createLabelSelector() {
  // Keep the stored order, so that only one entry of the config file changes.
  const preserveOrder = (selected) => [...new Set([...state.settings.labels, ...selected])].filter((label) => selected.includes(label));
  const group = createCheckboxGroup("Alert for", OBJECT_CLASSES, [], () => saveWithToast({ labels: preserveOrder(group.getSelected()) }));
  return bindControl(group, () => state.settings.labels, group.setSelected);
}

function createSensitivitySlider() {
  const value = h("span"), renderValue = () => (value.textContent = (+slider.value).toFixed(2));
  const slider = h("input", { type: "range", min: 0, max: 1, step: 0.05, "aria-label": "Sensitivity", oninput: renderValue, onchange: () => saveWithToast({ sensitivity: +slider.value }) });
  bindControl(slider, () => state.settings.sensitivity, (current) => ([slider.value, value.textContent] = [current, current.toFixed(2)]));
  return h(".field", h("label", h("span.row", h("span.grow", "Sensitivity"), value), slider),
    h("small", "Higher misses fewer visitors, and gives more false alerts. The default is 0.5."));
}

export function listHealthRows({ health, settings, problem, is_stalled } = state) {
  if (problem) return [["Camera", "Unknown"], ["Broker", "Unknown"]];
  return [
    ["Camera", capitalise(is_stalled ? "stalled" : health.camera_problem || (health.camera === "ok" ? "working" : health.camera))],
    ["Picture", is_stalled ? null : health.frame_size && `${health.frame_size.join("×")}, ${Math.round(health.frame_rate)} a second`],
    ["Main stream", capitalise(health.record_problem)],
    ["Broker", settings.broker ? capitalise(health.broker_problem || (health.broker ? "connected" : "connecting")) : "None"],
    ["Waiting to be sent", formatCount(health.outbox, "message")],
    ["Processor", `${health.cpu_percent}% of one core`],
    ["Memory", `${Math.round(health.memory_mib)} MiB`],
    ["Temperature", health.temperature != null ? `${Math.round(health.temperature)} °C` : null],
    ["Disk", capitalise(health.disk_problem || `${(health.disk_free_mib / 1024).toFixed(1)} GiB free`)],
    ["Internal fault", capitalise(health.thread_problem)],
    ["Running for", formatDuration(health.uptime)],
    ["Release", health.version],
  ];
}
