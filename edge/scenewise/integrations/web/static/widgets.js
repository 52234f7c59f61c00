// The controls that every view shares.

import { sleep } from "./api.js";
import { createIcon, h, setChildren } from "./dom.js";
import { bindControl, bindState, patchSettings, state } from "./state.js";

const showError = (message) => showToast(message, { isError: true });

/** Create an element that shows `render(select())` and re-renders when `select()` changes. */
export function createReactiveSlot(select, render) {
  const slot = h(".slot");
  return bindState(slot, select, (value) => setChildren(slot, render(value)));
}

/** Fetch with `load` now, and again whenever `select()` changes: one at a time, and at most once a second. */
export function bindLoader(element, select, load) {
  let isLoading = false, isStale = false;
  const onError = (message) => state.problem || showError(message); // the connection banner already reports it
  return bindState(element, () => [select(), state.problem], async () => {
    isStale = true;
    if (isLoading) return;
    for (isLoading = true; isStale; await sleep(1)) {
      isStale = false;
      await runAndReportErrors(load, onError);
    }
    isLoading = false;
  });
}

async function runAndReportErrors(action, report) {
  try {
    await action();
  } catch (error) {
    if (error.status === undefined && error.name !== "AbortError") throw error;
    if (error.status !== undefined) report(error.message);
  }
}

/** Run `action` unless `control` is busy, and pass API error messages to `report`. */
export async function runControlAction(control, action, report = showError) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  await runAndReportErrors(action, report).finally(() => (control.ariaBusy = "false"));
}

export function createButton(style, content, action, attributes = {}) {
  const onclick = () => runControlAction(control, action);
  const control = h(`button.button${style && "."}${style}`, { type: "button", onclick, ...attributes }, content);
  return control;
}

export function showToast(message, { isError = false, undo } = {}) {
  document.querySelector(".toast")?.remove();
  const toastElement = h(isError ? ".toast.bad" : ".toast", { role: isError ? "alert" : "status" },
    h("span", message), undo && createButton("plain", "Undo", undo));
  moveToTopLayer(toastElement);
  setTimeout(() => toastElement.remove(), undo || isError ? 9000 : 3500);
}

/** Move `toastElement` into the topmost modal dialog, because everything outside it is inert. */
function moveToTopLayer(toastElement) {
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(toastElement);
}

/** Create the line that shows the status of a form's last action. */
export function createStatusLine() {
  const line = h("p.outcome", { role: "status" });
  const createSetter = (severity) => (message) => {
    if (severity === "bad" && !line.isConnected) return showError(message); // its form has been closed
    setChildren(line, message).dataset.severity = severity;
    line.scrollIntoView({ block: "nearest" });
  };
  return Object.assign(line, { showSuccess: createSetter("good"), showError: createSetter("bad"), showProgress: createSetter("waiting") });
}

export function createForm(statusLine, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    setChildren(statusLine);
    runControlAction(event.submitter ?? event.target, submit, statusLine.showError);
  };
  const form = h("form.stack", { onsubmit }, children);
  // A browser cannot report an invalid field inside a closed <details>.
  form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), { capture: true });
  return form;
}

export function createInput(attributes = {}) {
  return h("input", { autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...attributes });
}

export function createField(title, control, hint) {
  return h(".field", h("label", h("span", title), control), hint && h("small", hint));
}

/** Save `changes` to the settings, and show the result in a toast. */
export function saveWithToast(changes) {
  return patchSettings(changes).then(() => state.saving || showToast("Saved."), (error) => showError(error.message));
}

export function createToggle(title, hint, isOn, set) {
  const checkbox = h("input.switch", { type: "checkbox", role: "switch", "aria-label": title, onchange: () => set(checkbox.checked) });
  return h("label.row", h("span.grow", h("strong", title), hint && h("small", hint)), bindControl(checkbox, isOn, (current) => (checkbox.checked = current)));
}

/** Create a toggle for the boolean setting `key`. */
export function createSettingToggle(key, title, hint) {
  return createToggle(title, hint, () => state.settings[key], (isOn) => saveWithToast({ [key]: isOn }));
}

export function createFlagWarning(key) {
  return createReactiveSlot(() => state.settings.flags.includes(key), (isFlag) => isFlag && h("p.banner", "The service was started with ", h("code", `--${key}`),
    ". A change here applies now, but that flag wins again at the next start unless you leave it out."));
}

/** Create a checkbox for each of `options`. `getSelected()` returns the checked values. */
export function createCheckboxGroup(title, options, checkedValues, onchange = () => {}, formatOption = (value) => value) {
  const checkboxes = options.map((value) => h("input", { type: "checkbox", value, checked: checkedValues.includes(value) }));
  const group = h("fieldset", { onchange }, h("legend", title),
    h(".chips", checkboxes.map((checkbox) => h("label.chip", checkbox, createIcon("check"), h("bdi", formatOption(checkbox.value))))));
  return Object.assign(group, {
    getSelected: () => checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value),
    setSelected: (values) => checkboxes.forEach((checkbox) => (checkbox.checked = values.includes(checkbox.value))),
  });
}

export function createCard(title, ...children) {
  return h("section.card.stack", title && h("h2", title), children);
}

export function createDefinitionList(pairs) {
  return h("dl.facts", pairs.filter((pair) => pair && pair[1] != null && pair[1] !== "")
    .map(([name, value]) => h("div", h("dt", h("bdi", name)), h("dd", value))));
}

export function createEmptyState(symbol, title, text) {
  return h(".empty", createIcon(symbol), h("strong", title), h("p", text));
}

/** Return whether a dialog has a changed field, or an element's `isUnsaved()` is true. */
export function hasUnsavedEdits() {
  const isChanged = (input) => (input.type === "checkbox" ? input.checked !== input.defaultChecked : input.value !== input.defaultValue);
  return [...document.querySelectorAll("dialog[open] form input")].some(isChanged)
    || [...document.querySelectorAll("[data-guarded]")].some((element) => element.isUnsaved());
}

/** Protect `element` from navigation and backdrop clicks while `isUnsaved()` is true. */
export function guardEdits(element, isUnsaved) {
  element.dataset.guarded = "";
  return Object.assign(element, { isUnsaved });
}

export function openDialog(title, ...children) {
  let pressedElement, hasFirstClick = false;
  // A drag from the content to the backdrop also fires `click` on the dialog.
  const onclick = ({ target }) => target === dialog && pressedElement === dialog && !hasUnsavedEdits() && dialog.close();
  // The second half of the double click that opened the dialog must not operate it.
  const ignoreRepeatedClick = (event) => {
    if ((hasFirstClick ||= event.detail < 2)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  const onclose = () => {
    dialog.querySelectorAll(".toast").forEach(moveToTopLayer);
    dialog.remove();
  };
  const dialog = h("dialog", { onclick, onclose, onpointerdown: ({ target }) => (pressedElement = target), "aria-labelledby": "sheet-title" },
    h(".stack", { tabindex: -1, autofocus: true }, h("header.row", h("h2.grow", { id: "sheet-title" }, title),
      createButton("plain.round", createIcon("close"), () => dialog.close(), { "aria-label": "Close" })), children));
  dialog.addEventListener("click", ignoreRepeatedClick, { capture: true });
  document.body.append(dialog);
  dialog.showModal();
  document.querySelectorAll(".toast").forEach(moveToTopLayer);
  return dialog;
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close("left"));
}

export function confirmAction(question, consequence, action, ...controls) {
  return new Promise((resolve) => {
    const dialog = openDialog(question, h("p", consequence), ...controls, h(".actions",
      createButton("", "Cancel", () => dialog.close()), createButton("danger", action, () => dialog.close("yes"))));
    dialog.classList.add("narrow");
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
