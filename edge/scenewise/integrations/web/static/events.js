// The list of events, newest first, and one day of them by the hour.

import { get } from "./api.js";
import { h, setChildren, updateChildren } from "./dom.js";
import { createEventCard } from "./event.js";
import { state } from "./state.js";
import { bindLoader, createButton, createEmptyState, createInput } from "./widgets.js";
import { formatCount, formatDay, formatIsoDate, formatTime } from "./format.js";

const PAGE_SIZE = 48;
const HOUR = 3600;
const FILTERS = { label: "labels", kind: "kinds", zone: "zones", line: "lines" };

const buildEventsHash = (query) => `#events?${new URLSearchParams([...query].filter(([, value]) => value))}`;

export function createEventsView({ signal, query, onQueryChange }) {
  const bar = createFilterBar(query), results = h(".contents");
  let resultsController;

  function showResults(currentQuery) {
    resultsController?.abort();
    resultsController = new AbortController();
    setChildren(results, createResults(currentQuery, bar, resultsController.signal));
  }

  signal.addEventListener("abort", () => resultsController.abort());
  onQueryChange((newQuery) => {
    bar.setQuery(newQuery);
    showResults(newQuery);
  });
  showResults(query);
  return [h("header.heading", h("h1", "Events"), bar), results];
}

function createResults(query, bar, signal) {
  const list = h(".stack"), hours = h("figure.card.hours");
  const moreButton = createButton("more", "Show older", () => loadEvents((requestedCount += PAGE_SIZE)), { hidden: true });
  const filterParameters = Object.fromEntries([...query].filter(([key]) => Object.hasOwn(FILTERS, key) || key === "kept"));
  const dayRange = getDayRange(query.get("day")), hour = +query.get("hour");
  const period = hour ? { since: hour, until: hour + HOUR } : dayRange;
  let requestedCount = PAGE_SIZE, cards = new Map(), loadCount = 0;

  async function loadEvents() {
    const events = [], histogramRange = dayRange ?? getDayRange(formatIsoDate(new Date())), loadId = ++loadCount;
    const { quarters } = await get(`activity?${new URLSearchParams({ ...filterParameters, ...histogramRange })}`, signal);
    let page = { next: "" };
    while (page.next != null && events.length < requestedCount) {
      const limit = Math.min(requestedCount - events.length, 1000);
      page = await get(`events?${new URLSearchParams({ ...filterParameters, ...period, before: page.next, limit })}`, signal);
      events.push(...page.events);
    }
    if (loadId !== loadCount) return; // superseded by a later load
    bar.updateOptions(page);
    setChildren(hours, createHourlyHistogram(quarters, histogramRange, query));
    moreButton.hidden = page.next == null;
    renderEvents(events);
  }

  /** Render `events`, reusing unchanged cards so that their images do not flicker. */
  function renderEvents(events) {
    const keys = events.map((event) => JSON.stringify([formatDay(event.start), event]));
    if (keys.length && keys.join() === [...cards.keys()].join()) return;
    cards = new Map(keys.map((key, index) => [key, cards.get(key) ?? createEventCard(events[index], query)]));
    const days = new Map(events.map((event) => [formatDay(event.start), h(".events")]));
    events.forEach((event, index) => days.get(formatDay(event.start)).append(cards.get(keys[index])));
    setChildren(list, events.length ? [...days].map(([heading, grid]) => [h("h2.day", heading), grid])
      : query.size ? createEmptyState("events", "Nothing matches", "Try other filters, or another day.")
      : createEmptyState("events", "No events yet", "Each visitor appears here, with a picture and a clip."));
  }

  return [hours, bindLoader(list, () => [state.event_changes, formatIsoDate(new Date())], loadEvents), moreButton];
}

/** Return the Unix time range of `date` in the browser's time zone, or null if it is invalid. */
export function getDayRange(date) {
  const midnight = new Date(`${date}T00:00`);
  return Number.isNaN(+midnight) ? null : { since: midnight / 1000, until: midnight.setDate(midnight.getDate() + 1) / 1000 };
}

/** Create one bar per hour: 23 or 25 on a daylight saving transition. */
function createHourlyHistogram(quarters, { since, until }, query) {
  const counts = Array(Math.ceil((until - since) / HOUR)).fill(0);
  for (const [start, count] of quarters) counts[Math.floor((start - since) / HOUR)] += count;
  const maxCount = Math.max(1, ...counts), total = counts.reduce((sum, count) => sum + count);
  const bars = counts.map((count, index) => {
    const start = since + index * HOUR, isSelected = +query.get("hour") === start, title = `${formatTime(start)}: ${formatCount(count, "event")}`;
    const href = buildEventsHash(new Map([...query, ["day", formatIsoDate(new Date(since * 1000))], ["hour", isSelected ? "" : start]]));
    return h("a", { href: (count > 0 || isSelected) && href, title, "aria-label": title, "aria-current": isSelected, style: { "--share": count / maxCount } },
      new Date(start * 1000).getHours() % 6 === 0 && h("small", formatTime(start)));
  });
  return [h("figcaption.row", h("strong.grow", formatDay(since)), h("small", formatCount(total, "event"))), h(".bars", bars)];
}

function createFilterBar(query) {
  const lists = Object.keys(FILTERS).map((name) => h("select", { name, hidden: true, "aria-label": name[0].toUpperCase() + name.slice(1) }));
  // While a date is being typed it changes at each digit, so wait for a whole year.
  const onchange = ({ target }) => {
    if (target.name === "day" && target.value.startsWith("0")) return;
    const hour = target.name === "day" ? null : query.get("hour");
    location.hash = buildEventsHash([...new FormData(bar), ["hour", hour]]);
  };
  const bar = h("form.filters", { onchange, onsubmit: (event) => event.preventDefault() }, lists,
    createInput({ type: "date", name: "day", "aria-label": "Day", value: query.get("day") }),
    h("label.chip", h("input", { type: "checkbox", name: "kept", value: "true", checked: query.has("kept") }), "Kept"));

  function updateOptions(known) {
    for (const list of lists) {
      const selected = query.get(list.name), values = [...new Set([...known[FILTERS[list.name]], selected])].filter(Boolean);
      updateChildren(list, values, () => [h("option", { value: "" }, `All ${FILTERS[list.name]}`),
        values.map((value) => h("option", { value }, list.name === "label" && value === "clutter" ? "nothing" : value))]);
      if (list.value !== (selected ?? "")) list.value = selected ?? "";
      list.hidden = !values.length;
    }
  }

  function setQuery(newQuery) {
    query = newQuery;
    const { day, kept } = bar.elements, date = query.get("day") ?? "";
    if (day.value !== date) day.value = date; // an assignment would discard a partly typed date
    kept.checked = query.has("kept");
    for (const list of lists) list.value = query.get(list.name) ?? "";
  }

  return Object.assign(bar, { updateOptions, setQuery });
}
