// Whether events are recorded, and when someone is notified of them.

import { get } from "./api.js";
import { createIcon, h } from "./dom.js";
import { isEqual, patchSettings, saveSettings, state } from "./state.js";
import { createButton, createCard, createCheckboxGroup, createField, createForm, createInput, createReactiveSlot, createSettingToggle, createStatusLine, createToggle, guardEdits, openDialog, saveWithToast } from "./widgets.js";
import { capitalise, formatDateTime } from "./format.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const SNOOZES = [[30, "30 min"], [120, "2 h"], [480, "8 h"]];

const formatPeriod = ({ days = [], start, end }) => `${days.map(capitalise).join(", ") || "Every day"} ${start}–${end}`;

export function createArmingCard() {
  const snooze = (minutes) => saveSettings("POST", "snooze", { minutes });
  return createCard("", h(".list",
    createSettingToggle("alerts", "Alerts", "Record events, and send them to the broker"),
    createToggle("Armed", "Notify me. Events are recorded either way.", () => state.settings.armed, (armed) => saveWithToast({ armed, snooze_until: null })),
    createReactiveSlot(() => state.health.arming === "snoozed" && state.settings.snooze_until, (until) => h(".row.snooze",
      h(".grow", h("strong", "Snooze"), h("small.one-line", until ? `Until ${formatDateTime(until)}` : "Off")),
      SNOOZES.map(([minutes, text]) => createButton("plain", text, () => snooze(minutes))))),
    createReactiveSlot(() => state.settings.schedule, (schedule) => h(".row",
      h(".grow", h("strong", "Schedule"), schedule.length ? schedule.map((period) => h("small", formatPeriod(period))) : h("small", "At all times")),
      createButton("plain", "Edit", openScheduleDialog, { "aria-label": "Edit the schedule" })))),
    // Last, so that no other control moves when it appears.
    createReactiveSlot(() => state.health.arming === "snoozed", (isSnoozed) => isSnoozed && createButton("", "End snooze", () => snooze(0))));
}

async function openScheduleDialog() {
  const { time_zones: zoneNames } = await get("time-zones");
  let storedSettings = state.settings; // as of opening, or of the last reported conflict
  const periods = h(".list.periods"), statusLine = createStatusLine();
  // The time zone also sets the day of counts and dates, so only the owner changes it.
  const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zone = h("select", h("option", { value: "" }, "The camera's system time zone"),
    [...new Set([...zoneNames, storedSettings.time_zone])].filter(Boolean).sort().map((value) =>
      h("option", { value, selected: value === storedSettings.time_zone }, value.replaceAll("_", " "))));
  const zoneHint = "Schedules, dates and daily counts use it. A Pi's system time zone is often still the factory default.";
  const useBrowserZone = state.settings.time_zone !== browserZone && zoneNames.includes(browserZone) && createButton("plain", `Use ${browserZone}`, () => { zone.value = browserZone; });

  function addPeriod({ days = [], start = "22:00", end = "06:00" } = {}) {
    const dayGroup = createCheckboxGroup("Days", DAYS, days.length ? days : DAYS, undefined, capitalise);
    const [from, to] = [start, end].map((value) => createInput({ type: "time", value, required: true }));
    const row = h(".stack", dayGroup, h(".row.times", createField("From", from), createField("To", to), createButton("plain.round", createIcon("close"), () => row.remove(), { "aria-label": "Remove this period" })));
    periods.append(Object.assign(row, { period: () => ({ days: dayGroup.getSelected(), start: from.value, end: to.value }) }));
  }

  const readValues = () => ({ schedule: [...periods.children].map((row) => row.period()), time_zone: zone.value || null });
  const listEditedEntries = () => Object.entries(readValues()).filter(([key, value]) => !isEqual(value, initialValues[key]));

  async function submit() {
    const changes = Object.fromEntries(listEditedEntries());
    if (changes.schedule?.some(({ days }) => !days.length)) return statusLine.showError("Choose at least one day for each period.");
    changes.schedule &&= changes.schedule.map((period) => (period.days.length === DAYS.length ? { ...period, days: [] } : period));
    const previousSettings = storedSettings;
    storedSettings = await get("settings");
    if (Object.keys(changes).some((key) => !isEqual(storedSettings[key], previousSettings[key]))) {
      return statusLine.showError("It has been changed on another device. Save again to keep your version.");
    }
    await patchSettings(changes);
    dialog.close();
  }

  state.settings.schedule.forEach((period) => addPeriod(period));
  const initialValues = readValues();
  const dialog = openDialog("Schedule", createForm(statusLine, submit,
    h("p.quiet", "You are notified only in these periods, or always if there are none. A period may run past midnight."),
    periods, createField("Time zone", zone, zoneHint), useBrowserZone, statusLine,
    h(".actions", createButton("first", "Add a period", () => addPeriod()), h("button.button.primary", "Save"))));
  guardEdits(dialog, () => dialog.open && listEditedEntries().length > 0);
}
