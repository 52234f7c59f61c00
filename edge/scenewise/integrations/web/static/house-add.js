// The dialogs that pair a camera at an address, and that start one on the hub's machine.

import { post } from "./api.js";
import { openDiscoveryDialog } from "./discovery.js";
import { h, setChildren } from "./dom.js";
import { loadCameras } from "./house-state.js";
import { createButton, createField, createForm, createInput, createStatusLine, openDialog, showToast } from "./widgets.js";

async function finishAdding(dialog, { name }) {
  dialog.close();
  showToast(`${name} is on this page now.`);
  await loadCameras();
}

export function openPairingDialog(knownAddress) {
  let fingerprint;
  const resetFingerprint = () => {
    fingerprint = undefined;
    setChildren(certificateNote);
    setChildren(submitButton, "Pair");
  };
  const address = createInput({ required: true, placeholder: "gate.local:8080", value: knownAddress, oninput: resetFingerprint });
  const password = createInput({ type: "password", required: true });
  const certificateNote = h(".slot"), submitButton = h("button.button.primary", "Pair"), statusLine = createStatusLine();
  const submit = async () => {
    try {
      await finishAdding(dialog, await post("house/cameras", { address: address.value, password: password.value, fingerprint }));
    } catch (error) {
      if (error.code !== "untrusted_certificate") throw error;
      fingerprint = error.details.fingerprint;
      setChildren(certificateNote, h("p", "Check that this is the fingerprint under Settings → Paired pages on that camera. Its password has not been sent yet."), h("code", fingerprint));
      setChildren(submitButton, "Trust and pair");
    }
  };
  const dialog = openDialog("Pair a camera", createForm(statusLine, submit,
    createField("Address of its page", address), createField("Its password", password, "It is used once, and is not stored."),
    certificateNote, statusLine, h(".actions", submitButton)));
  dialog.classList.add("narrow");
}

export function openLocalCameraDialog() {
  let recordSource;
  const name = createInput({ required: true, maxlength: 32, placeholder: "gate" });
  const source = createInput({ placeholder: "rtsp://192.168.1.20/stream", oninput: () => (recordSource = undefined) });
  const user = createInput(), password = createInput({ type: "password", autocomplete: "new-password" }), statusLine = createStatusLine();
  const applyDiscoveredCamera = (camera) => ([source.value, user.value, password.value, recordSource] = [camera.source, camera.user, camera.password, camera.record_source]);
  const submit = async () => {
    statusLine.showProgress("Starting it…");
    await finishAdding(dialog, await post("house/instances", {
      name: name.value, source: source.value.trim(), source_user: user.value.trim(), source_password: password.value, record_source: recordSource,
    }));
  };
  const dialog = openDialog("Add a camera on this machine", createForm(statusLine, submit,
    createField("Name", name, "Letters, digits, _ and -. A space becomes -."), createField("Address", source, "Its stream, or a device such as /dev/video2"),
    h(".pair", createField("User", user), createField("Password", password)),
    h(".tools", createButton("plain", "Find cameras on the network", () => openDiscoveryDialog(applyDiscoveredCamera))),
    statusLine, h(".actions", h("button.button.primary", "Add"))));
  dialog.classList.add("narrow");
}
