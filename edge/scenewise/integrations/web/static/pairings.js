// The dialog that shows this camera's key fingerprint, and revokes its pairings.

import { get, sendRequest } from "./api.js";
import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { createButton, openDialog, showToast } from "./widgets.js";

export async function openPairingsDialog() {
  const { count, fingerprint } = await get("pairings");
  const revokePairings = async () => {
    await sendRequest("DELETE", "pairings");
    dialog.close();
    showToast("The pairings have ended.");
  };
  const dialog = openDialog("Paired pages", h("p", `This camera is paired with ${formatCount(count, "page")}.`),
    fingerprint && h("div", h("small", "The fingerprint of its public key"), h("code", fingerprint)),
    count > 0 && h(".actions", createButton("danger", "End all pairings", revokePairings)));
  dialog.classList.add("narrow");
}
