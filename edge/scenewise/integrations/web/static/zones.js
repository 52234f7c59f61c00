// The Zones view: zones, lines, ignored areas and masks.

import { get } from "./api.js";
import { createAreaForm } from "./area-form.js";
import { createIcon, h, setChildren } from "./dom.js";
import { createRegionCard } from "./regions.js";
import { AREA_TYPES, Stage, listAreas } from "./stage.js";
import { state } from "./state.js";
import { bindLoader, createCard, createDefinitionList, createReactiveSlot } from "./widgets.js";
import { capitalise, formatDay } from "./format.js";

export function createZonesView({ signal }) {
  const stage = new Stage(), panel = h(".stack");

  function showEditor(areaType, original) {
    const title = `${original ? "Edit" : "New"} ${AREA_TYPES[areaType].noun}`;
    setChildren(panel, createCard(title, createAreaForm({ stage, areaType, original, onDone: showOverview })));
    scrollTo(0, 0);
  }

  function renderAreaList(areas) {
    stage.showAreas(areas);
    return areas.length > 0 && createCard("On this picture", h(".list", areas.map(({ areaType, area }) =>
      createEntry(areaType, area.name || capitalise(AREA_TYPES[areaType].noun), summariseArea(areaType, area), "next", { onclick: () => showEditor(areaType, area) }))));
  }

  function showOverview() {
    setChildren(panel, createRegionCard(signal), createReactiveSlot(() => listAreas(state.settings), renderAreaList),
      createCard("Add", h(".list", Object.entries(AREA_TYPES).map(([areaType, { noun, title, purpose }]) =>
        createEntry(areaType, title, purpose, "plus", { onclick: () => showEditor(areaType), "aria-label": `Add ${noun}` })))),
      createCrossingCards(signal));
  }

  showOverview();
  stage.play(signal);
  return [h("header.heading", h("h1", "Zones")), h(".columns", stage.element, panel)];
}

function createEntry(areaType, title, detail, symbol, attributes) {
  return h("button.row.entry", attributes, h(`span.symbol.${areaType}`, createIcon(areaType)),
    h("span.grow", h("strong", h("bdi", title)), h("small", detail)), createIcon(symbol));
}

function summariseArea(areaType, { labels, seconds, parcels }) {
  return [AREA_TYPES[areaType].title, labels?.join(", "), seconds && `after ${seconds} s`, parcels && "parcels"].filter(Boolean).join(" · ");
}

function createCrossingCards(signal) {
  const cards = h(".contents");
  return bindLoader(cards, () => state.event_changes, async () => {
    const { lines } = await get("lines?days=7", signal);
    setChildren(cards, Object.entries(lines).map(([name, days]) => days.length > 0 && createCard(h("bdi", `Crossings of ${name}`),
      createDefinitionList(days.map((count) => [formatDay(new Date(`${count.day}T12:00`) / 1000), `${count.in} in, ${count.out} out`])))));
  });
}
