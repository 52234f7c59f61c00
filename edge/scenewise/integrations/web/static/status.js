// Warnings about conditions that prevent notifications.

import { h, setChildren } from "./dom.js";
import { bindState, state } from "./state.js";
import { capitalise, formatCount, formatDateTime, formatSentence } from "./format.js";

/** Return [title, description, dependsOnArmingControls] tuples, most severe first. */
export function listWarnings({ health, settings, problem, is_stalled } = state) {
  if (problem) return [["Not connected"]]; // the connection banner has the details
  const waiting = health.outbox ? ` ${formatCount(health.outbox, "message")} waiting to be sent.` : "";
  const notified = "Events are recorded, and nobody is notified";
  return [
    is_stalled && ["Stalled", "The service has stopped analysing pictures. Restart it if this lasts."],
    !is_stalled && health.camera !== "ok" && [capitalise(health.camera)],
    !settings.alerts && ["Alerts off", "Alerts are off, so nothing is recorded or sent.", true],
    settings.alerts && health.alert_problem && ["Cannot alert", `Nothing can alert: ${health.alert_problem}.`, true],
    settings.broker && (!health.broker || health.broker_problem) &&
      ["Not sending", `Broker: ${formatSentence(health.broker_problem || "connecting")}${waiting}`],
    health.notify_problem && ["Not notifying", `Notifications: ${formatSentence(health.notify_problem)}`],
    health.disk_problem && ["Disk problem", formatSentence(health.disk_problem)],
    health.thread_problem && ["Internal fault", `${formatSentence(health.thread_problem)} The log says why.`],
    settings.alerts && {
      disarmed: ["Disarmed", `${notified}.`, true],
      snoozed: ["Snoozed", `${notified} until ${formatDateTime(settings.snooze_until ?? 0)}.`, true],
      "outside schedule": ["Outside schedule", `${notified} until the schedule arms it.`, true],
    }[health.arming],
  ].filter(Boolean);
}

export function createStatusBadge() {
  const badge = h("span.badge", { role: "status" });
  return bindState(badge, () => listWarnings()[0]?.[0], (warning) => (setChildren(badge, warning ?? "Watching").className = `badge ${warning ? "warn" : "good"}`));
}

const listWarningTexts = (forArmingControls) => listWarnings().filter(([, , dependsOnControls = false]) => dependsOnControls === forArmingControls).map(([, text]) => text);

/** Create the banners that the arming controls toggle. They go below the controls, so that a tap moves none. */
export function createArmingBanners() {
  const list = h(".contents");
  return bindState(list, () => listWarningTexts(true), (texts) => setChildren(list, texts.map((text) => h("p.banner", text))));
}

export function createWarningBanners() {
  const list = h(".contents");
  return bindState(list, () => [listWarningTexts(false), state.settings.broker || state.settings.notify.length, state.health.unnamed_objects > 0], ([texts, hasOutput, needsLabel]) => setChildren(list,
    texts.map((text) => text && h("p.banner", text)),
    needsLabel && h("p.banner", "Things keep passing that the camera does not recognise. ", h("a", { href: "#learning" }, "Name them")),
    !hasOutput && h("p.banner", "Alerts stay on this camera until it has a notification address or a broker. ", h("a", { href: "#settings" }, "Add one"))));
}

export function createConnectionBanner() {
  const banner = h("p.banner.bad", { role: "alert" });
  return bindState(banner, () => state.problem, (problem) => (setChildren(banner, `${problem} What you see may be out of date.`).hidden = !problem));
}
