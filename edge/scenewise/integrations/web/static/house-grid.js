// The live grid, with each camera's health, and arming for all cameras.

import { post, sendRequest } from "./api.js";
import { createIcon, h, setChildren } from "./dom.js";
import { formatCount, formatSentence } from "./format.js";
import { openLocalCameraDialog, openPairingDialog } from "./house-add.js";
import { HUB_ID, getPageUrl, house, loadCameras, subscribeToHouse } from "./house-state.js";
import { listHealthRows } from "./settings.js";
import { bindState, state } from "./state.js";
import { listWarnings } from "./status.js";
import { confirmAction, createButton, createCard, createDefinitionList, createReactiveSlot, createStatusLine, openDialog, showToast } from "./widgets.js";

const SNOOZE_MINUTES = 60;

export function createCameraGrid(signal) {
  const grid = h(".tiles"), tiles = new Map();
  subscribeToHouse(signal, { onFrame: (id, jpeg) => tiles.get(id)?.showFrame(jpeg) });
  bindState(grid, () => [...house.cameras.keys()], (ids) => setChildren(grid, ids.map((id) => {
    if (!tiles.has(id)) tiles.set(id, createTile(house.cameras.get(id)));
    return tiles.get(id);
  })));
  return [createArmingCard(), grid, createReactiveSlot(() => house.canAddLocal, (canAddLocal) => h(".actions",
    canAddLocal && createButton("", [createIcon("plus"), "Add a camera on this machine"], openLocalCameraDialog),
    createButton("", [createIcon("plus"), "Pair a camera"], () => openPairingDialog())))];
}

/** Return [title, description] of the most severe condition of `camera`, or undefined if it is watching. */
function getWarning(camera) {
  if (state.problem) return ["Unknown"];
  if (camera.problem) return ["Not connected", formatSentence(camera.problem)];
  if (!camera.state) return ["Connecting"];
  const [warning] = listWarnings(camera.state), cause = camera.state.health.camera_problem;
  return warning && [warning[0], warning[1] ?? (cause && formatSentence(cause))];
}

function createTile(camera) {
  const image = h("img", { alt: "", hidden: true }), link = h("a.thumbnail", { href: `${getPageUrl(camera)}#live` }, createIcon("live"), image);
  const caption = h("button.caption", { onclick: () => openHealthDialog(camera) });
  bindState(caption, () => [camera.name, getWarning(camera)], ([name, warning]) => {
    link.ariaLabel = `Open ${name}`;
    image.hidden ||= Boolean(state.problem || camera.problem);
    setChildren(caption, h("strong.one-line", h("bdi", name)), h(`span.badge.${warning ? "warn" : "good"}`, warning?.[0] ?? "Watching"));
  });
  const showFrame = (jpeg) => {
    image.hidden = !jpeg; // an old frame must not look live
    if (jpeg) image.src = `data:image/jpeg;base64,${jpeg}`;
  };
  return Object.assign(h(".tile", link, caption), { showFrame });
}

function openHealthDialog(camera) {
  const removeCamera = async () => {
    const consequence = camera.address ? "It goes on watching, and keeps its own page." : "It is stopped. Its settings and events stay, and come back if you add its name again.";
    if (!(await confirmAction("Remove this camera?", consequence, "Remove"))) return;
    await sendRequest("DELETE", `house/cameras/${camera.id}`);
    dialog.close();
    await loadCameras();
  };
  const pairAgain = () => {
    dialog.close();
    openPairingDialog(camera.address);
  };
  const selectHealth = () => [getWarning(camera)?.[1], camera.state && !camera.problem && !state.problem ? listHealthRows(camera.state) : []];
  const dialog = openDialog(h("bdi", camera.name),
    createReactiveSlot(selectHealth, ([description, rows]) => h(".stack", description && h("p.banner", description), createDefinitionList([["Address", camera.address], ...rows]))),
    h(".actions", camera.id !== HUB_ID && createButton("danger.first", "Remove", removeCamera), camera.address && createButton("", "Pair again", pairAgain),
      h("a.button", { href: `${getPageUrl(camera)}#settings` }, "Settings")));
  dialog.classList.add("narrow");
}

function createArmingCard() {
  const statusLine = createStatusLine();
  const createArmingButton = (title, body) => createButton("", title, async () => {
    setChildren(statusLine);
    const { failures } = await post("house/arming", body);
    if (failures.length) statusLine.showError(`Not confirmed by ${failures.map(({ name, error }) => `${name} (${error})`).join(", ")}. The others have changed.`);
    else showToast("Saved on all cameras.");
  });
  const describeArming = () => {
    const cameras = [...house.cameras.values()], armed = cameras.filter((camera) => !camera.problem && camera.state?.health.arming === "armed");
    return `${armed.length} of ${formatCount(cameras.length, "camera")} armed`;
  };
  return createCard("", h(".house-arming", createReactiveSlot(describeArming, (text) => h("strong", text)),
    h(".actions", createArmingButton("Arm all", { armed: true }), createArmingButton("Disarm all", { armed: false }), createArmingButton("Snooze 1 h", { snooze_minutes: SNOOZE_MINUTES }))), statusLine);
}
