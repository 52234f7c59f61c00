// The Learning view: statistics, detectors, examples, lessons, rollback and export.

import { get, post, sendRequest } from "./api.js";
import { createDetectorsCard, createNamingCards } from "./detectors.js";
import { createIcon, downloadFile, h, setChildren, updateChildren } from "./dom.js";
import { state } from "./state.js";
import { bindLoader, confirmAction, createButton, createCard, createEmptyState, createField, createFlagWarning, createForm, createInput, createStatusLine, createToggle, openDialog, saveWithToast, showToast } from "./widgets.js";
import { createLabelBadge, formatCount, formatDateTime } from "./format.js";

const MAX_IMAGES = 100;
const MAX_IMAGE_SIDE = 480; // pixels, for uploaded training images
const MAX_REQUEST_BYTES = 15_900_000;

export function createLearningView({ signal }) {
  const top = h(".contents"), namingSlot = h(".contents"), left = h(".stack"), lessonsSlot = h(".contents"), versionsSlot = h(".contents");
  let loadCount = 0;

  async function loadModel() {
    const loadId = ++loadCount, [model, { examples, unnamed }] = await Promise.all([get("model", signal), get("examples", signal)]);
    if (loadId !== loadCount) return; // superseded by a later load
    setChildren(top, createStatistics(model));
    updateChildren(namingSlot, [model.unnamed, unnamed], () => createNamingCards(model.unnamed, unnamed, runModelAction));
    setChildren(left,
      createDetectorsCard(model, () => downloadExport("detector", "-detector")),
      createCard("Examples", examples.length ? createGallery(examples) : createEmptyState("events", "No examples yet", "It collects them by itself from whatever moves, and from the events that you correct.")));
    updateChildren(lessonsSlot, [model.lessons, model.taught_labels], () => createLessonsCard(model, runModelAction));
    updateChildren(versionsSlot, [model.version, model.checkpoints], () => createVersionsCard(model, runModelAction));
  }

  async function runModelAction(request, message) {
    const responseBody = await request;
    await loadModel();
    showToast(message ?? responseBody.effect, { undo: responseBody.lesson && (() => forgetLesson(responseBody.lesson, runModelAction)) });
  }

  async function downloadExport(name, suffix = "") {
    await post(`${name}/export`); // unlike a download link, this shows progress and errors
    downloadFile(`api/${name}.onnx`, `${state.settings.name}${suffix}.onnx`);
  }

  return [
    h("header.heading", h("h1", "Learning"), createButton("", [createIcon("download"), "Download ONNX"], () => downloadExport("model"))),
    namingSlot,
    bindLoader(top, () => [state.health.model_version, state.health.unnamed_objects, Math.floor(state.health.uptime / 60)], loadModel),
    h(".columns", left, h(".stack",
      createCard("", createToggle("Keep learning", "From its own view, with no help", () => !state.settings.frozen, (isOn) => saveWithToast({ frozen: !isOn })), createFlagWarning("frozen")),
      lessonsSlot, versionsSlot)),
  ];
}

function createStatistics({ detectors, last_week: week }) {
  const sumField = (field) => detectors.reduce((total, detector) => total + detector[field], 0).toLocaleString();
  const createStatistic = (title, value, note) => h(".card.figure", h("small", title), h("b", value), h("small", note));
  return h(".figures",
    createStatistic("Alerts", week.alerts.toLocaleString(), "in the last 7 days"),
    createStatistic("You corrected", week.corrected.toLocaleString(), `${week.marked_nothing.toLocaleString()} as nothing`),
    createStatistic("Found by learning", sumField("found_exclusively"), "that the networks had not recognised"));
}

function createGallery(examples) {
  return [...new Set(examples.map((example) => example.label))].map((label) => h("div", createLabelBadge(label),
    h(".gallery", examples.filter((example) => example.label === label).map((example) =>
      h("img", { src: `data:image/jpeg;base64,${example.jpeg}`, alt: label, title: example.lesson == null ? `Found by ${example.lighting}` : "Taught by you" })))));
}

function forgetLesson(lesson, runModelAction) {
  return runModelAction(sendRequest("DELETE", `lessons/${lesson}`), "That lesson is forgotten.");
}

function createLessonsCard(model, runModelAction) {
  const deleteLesson = async (lesson) => {
    if (await confirmAction("Forget this lesson?", "Its pictures are erased. This cannot be undone.", "Forget")) {
      await forgetLesson(lesson, runModelAction);
    }
  };
  const createRow = ({ lesson, label, pictures: images, time, thumbnail, effect }) => h(".row.lesson",
    h("span.thumbnail", thumbnail ? h("img", { src: `data:image/jpeg;base64,${thumbnail}`, alt: "" }) : createIcon("events")),
    h(".grow", createLabelBadge(label), h("small", `${formatCount(images, "picture")} · ${formatDateTime(time)}`), h("small", effect)), createButton("plain", "Forget", () => deleteLesson(lesson)));
  return createCard("Taught by you",
    model.lessons.length ? h(".list.scrolling", [...model.lessons].reverse().map(createRow)) : h("p.quiet", "Open an ", h("a", { href: "#events" }, "event"), " and tap what it really was."),
    model.taught_labels.length > 0 && h(".list.apart", model.taught_labels.map(createAlertToggle)),
    createButton("", "Teach from pictures", () => openTeachingDialog(runModelAction)));
}

function createAlertToggle(label) {
  const listOtherSilentLabels = () => state.settings.silent_labels.filter((other) => other !== label);
  const setAlerting = (isOn) => saveWithToast(() => ({ silent_labels: isOn ? listOtherSilentLabels() : [...listOtherSilentLabels(), label] }));
  return createToggle(`Alert for “${label}”`, "", () => !state.settings.silent_labels.includes(label), setAlerting);
}

function createVersionsCard(model, runModelAction) {
  const rollBack = async (version) => {
    const consequence = "The classifier goes back to that version, drops its examples, and goes on learning from there. The learned detectors and what you taught stay. This cannot be undone.";
    if (await confirmAction(`Go back to version ${version}?`, consequence, "Roll back")) {
      await runModelAction(post("model/rollback", { version }), `Rolled back to version ${version}.`);
    }
  };
  const reset = async () => {
    if (await confirmAction("Reset the model?", "The camera forgets what it has learned of this scene. What you taught it stays. This cannot be undone.", "Reset")) {
      await runModelAction(post("model/reset"), "The model is reset.");
    }
  };
  const checkpoints = [...model.checkpoints, { version: 0 }].sort((a, b) => b.version - a.version);
  const describeCheckpoint = ({ version, time, lighting, examples }) =>
    version ? `${time ? formatDateTime(time) : formatCount(examples, "example")} · ${lighting}` : "The starter model";
  const createRow = (version, description, control) => h(".row", h(".grow", h("strong", `Version ${version}`), h("small", description)), control);
  // `model.version`, which exports carry, also rises with a rollback, a reset or a lesson.
  const [live, ...earlier] = checkpoints, origin = live.version && live.version !== model.version ? `Based on version ${live.version} · ` : "";
  return createCard("Classifier versions",
    h(".list.scrolling", createRow(model.version, origin + describeCheckpoint(live), h("span.badge.good", "In use")),
      earlier.map((checkpoint) => createRow(checkpoint.version, describeCheckpoint(checkpoint), createButton("plain", "Roll back", () => rollBack(checkpoint.version))))),
    createButton("danger", "Reset", reset));
}

function openTeachingDialog(runModelAction) {
  const label = createInput({ required: true, maxlength: 40, placeholder: "Our car" }), statusLine = createStatusLine();
  const chooser = h("input", { type: "file", accept: "image/*", multiple: true, required: true });
  const submit = async () => {
    const { files } = chooser, images = [];
    if (files.length > MAX_IMAGES) return statusLine.showError(`Choose at most ${MAX_IMAGES} pictures at a time.`);
    for (const file of files) {
      const image = await createImageBitmap(file).catch(() => null);
      if (!image) return statusLine.showError(`${file.name} is not a picture that this browser can read.`);
      images.push(encodeScaledJpeg(image, MAX_IMAGE_SIDE, MAX_REQUEST_BYTES / files.length));
      image.close();
    }
    await runModelAction(post("lessons", { label: label.value, pictures: images }));
    dialog.close();
  };
  const dialog = openDialog("Teach from pictures", createForm(statusLine, submit, createField("Label", label),
    createField("Pictures", chooser, `Up to ${MAX_IMAGES}, each cut closely around the one thing. Those from this camera work best.`), statusLine,
    h(".actions", h("button.button.primary", "Teach"))));
  dialog.classList.add("narrow");
}

/** Encode `image` as a base64 JPEG of at most `maxSide` pixels and `maxLength` characters. */
function encodeScaledJpeg(image, maxSide, maxLength) {
  const longSide = Math.max(image.width, image.height), scale = Math.min(1, maxSide / longSide);
  const canvas = h("canvas", { width: Math.ceil(image.width * scale), height: Math.ceil(image.height * scale) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  const jpeg = canvas.toDataURL("image/jpeg", 0.92).split(",")[1];
  return jpeg.length <= maxLength ? jpeg : encodeScaledJpeg(image, 0.75 * longSide * scale, maxLength);
}
