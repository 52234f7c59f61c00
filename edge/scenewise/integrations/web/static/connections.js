// The forms for the source and the broker. The camera never sends their passwords back, so an
// empty field keeps the stored value.

import { post } from "./api.js";
import { openDiscoveryDialog } from "./discovery.js";
import { h, setChildren } from "./dom.js";
import { formatSentence } from "./format.js";
import { patchSettings, state } from "./state.js";
import { confirmAction, createButton, createField, createFlagWarning, createForm, createInput, createReactiveSlot, createStatusLine } from "./widgets.js";

const CONNECTION_TYPES = {
  source: {
    example: "rtsp://192.168.1.20:554/stream2",
    hint: "A network camera's small stream is best, at about 640×480.",
    describeSuccess: ({ width, height }) => `It works: the picture is ${width}×${height}.`,
    removalTitle: "Use the attached camera",
  },
  broker: {
    scheme: "mqtt://",
    example: "homeassistant.local",
    hint: "Home Assistant's Mosquitto takes any Home Assistant login.",
    describeSuccess: () => "It works: the broker let the camera in.",
    removalTitle: "Use no broker",
  },
};

const REMOVED_NAMES = { user: "user", password: "password", fingerprint: "trusted certificate", source: "main stream" };

/** Resolves with true if `changes` remove no stored value, or if the user accepts the removal. */
async function confirmRemovals(changes) {
  const { removed } = await post("settings/preview", changes);
  const names = new Intl.ListFormat("en-GB").format(removed.map((key) => REMOVED_NAMES[key.split("_").at(-1)]));
  return !removed.length || confirmAction(`Forget the saved ${names}?`,
    "What is saved for one host and port is not used for another. Cancel, and fill in what the new address needs.", "Forget and save");
}

function describeMainStream() {
  const { record_source, masks, clips, media_days } = state.settings;
  if (!record_source) return "";
  const obstacle = !clips || !media_days ? "clips are off" : masks.length ? "there is a privacy mask" : state.health.record_problem && "it fails (see Health)";
  return obstacle ? `In use, without its main stream, because ${obstacle}` : "In use, with its main stream for clips";
}

export function createConnectionForm(key, { action = "Save", requiresTest = false, extra, onDone = () => {} } = {}) {
  const connectionType = CONNECTION_TYPES[key], isSource = key === "source";
  const address = createInput({ inputmode: "url", placeholder: connectionType.example, oninput: () => (fingerprint = undefined) });
  const mainStream = createInput({ inputmode: "url", placeholder: "Optional", pattern: "\\s*\\w+://.+", title: "A stream's address, such as rtsp://…" });
  const user = createInput(), password = createInput({ type: "password", autocomplete: "new-password" });
  const statusLine = createStatusLine(), recoverySlot = h(".contents");
  let fingerprint;

  function readChanges() {
    const text = address.value.trim();
    const entries = Object.entries({
      [key]: text && connectionType.scheme && !text.includes("://") ? connectionType.scheme + text : text,
      [`${key}_user`]: user.value.trim(),
      [`${key}_password`]: password.value,
      record_source: mainStream.value.trim(),
      source_fingerprint: fingerprint,
    }).filter(([, value]) => value);
    return entries.length ? Object.fromEntries(entries) : null;
  }

  async function testConnection() {
    setChildren(recoverySlot);
    statusLine.showProgress("Trying…");
    try {
      const result = await post(`test/${key}`, readChanges());
      if (result.record_problem) statusLine.showError(`The address works, but the main stream does not: ${formatSentence(result.record_problem)}`);
      else statusLine.showSuccess(connectionType.describeSuccess(result));
      return !result.record_problem;
    } catch (error) {
      const presentedFingerprint = error.code === "untrusted_certificate" && error.details.fingerprint;
      setChildren(recoverySlot, presentedFingerprint && createButton("", "Trust this certificate", () => (fingerprint = presentedFingerprint) && testConnection()));
      statusLine.showError(error.message);
      return false;
    }
  }

  async function saveChanges(changes) {
    await patchSettings(changes);
    element.reset();
    setChildren(recoverySlot);
    fingerprint = undefined;
    statusLine.showSuccess("Saved.");
  }

  async function removeConnection() {
    if (await confirmAction(`${connectionType.removalTitle}?`, `The address${isSource ? ", main stream" : ""} and login of ${state.settings[key]} are forgotten.`, "Forget them")) await saveChanges({ [key]: null });
  }

  async function submit() {
    if (!readChanges() && !requiresTest) return statusLine.showError("Type the new address or login first.");
    if (requiresTest && !(await testConnection())) return;
    if (isSource && !requiresTest && !(await testConnection())) {
      return recoverySlot.append(createButton("", "Save anyway", () => readChanges() && confirmAndSave()));
    }
    await confirmAndSave();
  }

  async function confirmAndSave() {
    if (readChanges() && !(await confirmRemovals(readChanges()))) return statusLine.showError("Not saved.");
    if (readChanges()) await saveChanges(readChanges());
    onDone();
  }

  function applyDiscoveredCamera(camera) {
    [address.value, mainStream.value, user.value, password.value] = [camera.source, camera.record_source ?? "", camera.user, camera.password];
    fingerprint = undefined;
    testConnection();
  }

  const current = createReactiveSlot(() => [state.settings[key], isSource && describeMainStream()], ([inUse, mainStreamNote]) => inUse && h(".row.current",
    h(".grow", h("small", mainStreamNote || "In use"), h("strong", inUse)), createButton("plain", "Remove", removeConnection)));
  const element = createForm(statusLine, submit, current, createFlagWarning(key), createField("Address", address, connectionType.hint),
    isSource && h(".tools", createButton("plain", "Find cameras on the network", () => openDiscoveryDialog(applyDiscoveredCamera))),
    h(".pair", createField("User", user), createField("Password", password)),
    isSource && createField("Main stream", mainStream, "The camera's large stream, for sharper clips."),
    statusLine, recoverySlot, h(".actions", extra, createButton("", "Test", testConnection), h("button.button.primary", action)));
  element.ariaLabel = key;
  return element;
}
