// Formatting of times, numbers and labels.

import { h } from "./dom.js";

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DAY_FORMAT = new Intl.DateTimeFormat(undefined, { weekday: "long", day: "numeric", month: "long" });
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", hour: "numeric", minute: "2-digit" });
const COLOURS = new Map([["person", "#4ade9b"], ["vehicle", "#6cb8ff"], ["animal", "#ffc857"], ["clutter", "#b6bfbc"], ["motion", "#b6bfbc"]]);
const CUSTOM_LABEL_COLOURS = ["#ff9ac6", "#c9a7ff", "#ffab7a", "#e4ee6b"];

export const OBJECT_CLASSES = ["person", "vehicle", "animal"];

export const formatTime = (time) => TIME_FORMAT.format(time * 1000);
export const formatDateTime = (time) => DATE_TIME_FORMAT.format(time * 1000);
export const formatPercent = (fraction) => (fraction == null ? "–" : `${Math.round(fraction * 100)}%`);
export const formatCount = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatSentence = (text) => capitalise(text) + (/[.?!]$/.test(text) ? "" : ".");
export const formatIsoDate = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

export function formatDay(time) {
  const date = new Date(time * 1000), other = new Date();
  if (date.toDateString() === other.toDateString()) return "Today";
  other.setDate(other.getDate() - 1);
  return date.toDateString() === other.toDateString() ? "Yesterday" : DAY_FORMAT.format(date);
}

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function getLabelColour(label) {
  const sum = [...label].reduce((total, letter) => total + letter.codePointAt(0), 0);
  return COLOURS.get(label) ?? CUSTOM_LABEL_COLOURS[sum % CUSTOM_LABEL_COLOURS.length];
}

export function createLabelBadge(label) {
  return h("span.labelled", { style: { "--colour": getLabelColour(label) } }, h("bdi", label === "clutter" ? "nothing" : label));
}
