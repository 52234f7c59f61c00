// The first visit: source, notifications, broker, a first zone.

import { createAreaForm } from "./area-form.js";
import { createConnectionForm } from "./connections.js";
import { h } from "./dom.js";
import { createNotifyForm } from "./notifications.js";
import { Stage, listAreas } from "./stage.js";
import { saveSettings, state } from "./state.js";
import { createButton, createCard } from "./widgets.js";

const STEPS = [
  { name: "Camera", title: "What should it watch?", build: createSourceStep },
  { name: "Phone", title: "Get alerts on your phone", build: createNotifyStep },
  { name: "Broker", title: "Do you use Home Assistant or MQTT?", build: createBrokerStep },
  { name: "Zone", title: "Which part matters most?", build: createZoneStep },
];

export const needsSetup = (settings) => !settings.is_set_up && !settings.broker && !settings.notify.length && !listAreas(settings).length;

export function createSetupView({ signal, query }) {
  const index = Math.max(0, STEPS.findIndex((step) => step.name.toLowerCase() === query.get("step")));
  const finishSetup = () => {
    saveSettings("POST", "setup").catch(() => {}); // on failure, setup is offered again
    location.hash = "live";
  };
  const next = () => (index + 1 < STEPS.length ? (location.hash = `setup?step=${STEPS[index + 1].name.toLowerCase()}`) : finishSetup());
  return h("main.setup.stack",
    h(".row", h("img", { src: "static/logo.svg", alt: "", width: 32, height: 32 }), h("strong.grow", "Set up ", h("bdi", state.settings.name)),
      createButton("plain.slim", "Skip set-up", finishSetup)),
    h("ol.steps", STEPS.map((step, stepIndex) => h(stepIndex <= index ? "li.reached" : "li", { "aria-current": stepIndex === index && "step" }, step.name))),
    createCard("", h("h1", STEPS[index].title), STEPS[index].build({ signal, next })));
}

const createStepForm = (key, next) => createConnectionForm(key, { action: "Continue", requiresTest: true, extra: createButton("plain.first", "Skip", next), onDone: next });

function createSourceStep({ signal, next }) {
  const stage = new Stage(), preview = h(".stack", { hidden: true }, stage.element, h("p.quiet", "It sees this already. Continue, or give another address."));
  const prompt = h("p.quiet", "Give the address of a network camera, or leave it empty for a camera that is plugged in.");
  stage.play(signal, { onView: () => ([preview.hidden, prompt.hidden] = [false, true]) });
  return [preview, prompt, createStepForm("source", next)];
}

function createNotifyStep({ next }) {
  return [h("p.quiet", "Each visitor gives one notification, with its picture. Skip this if Home Assistant will notify you."),
    createNotifyForm({ action: "Continue", extra: createButton("plain.first", "Skip", next), onDone: next })];
}

function createBrokerStep({ next }) {
  return [h("p.quiet", "Give your MQTT broker's address. Home Assistant then finds this camera by itself."), createStepForm("broker", next)];
}

function createZoneStep({ signal, next }) {
  const stage = new Stage();
  stage.play(signal);
  return [stage.element, createAreaForm({ stage, areaType: "zones", onDone: next, cancelLabel: "Skip" })];
}
