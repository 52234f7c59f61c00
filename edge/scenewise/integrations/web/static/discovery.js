// Finding ONVIF cameras on the network, and asking one for its streams.

import { post } from "./api.js";
import { createIcon, h, setChildren } from "./dom.js";
import { createEmptyState, createField, createForm, createInput, createStatusLine, openDialog, runControlAction } from "./widgets.js";

export function openDiscoveryDialog(onSelect) {
  const body = h(".stack"), statusLine = createStatusLine();
  const dialog = openDialog("Find cameras", body, statusLine);
  dialog.classList.add("narrow");

  async function searchCameras() {
    statusLine.showProgress("Searching…");
    const { cameras } = await post("discovery/cameras");
    setChildren(statusLine);
    setChildren(body, cameras.length ? h(".list", cameras.map((camera) => h("button.row.entry", { onclick: () => showLoginForm(camera) },
      h("span.grow", h("strong", h("bdi", camera.name)), h("small", camera.host)), createIcon("next"))))
      : createEmptyState("live", "No camera answered", "Turn on ONVIF in the camera's own settings, or type its address."));
  }

  function selectChannel({ source, record_source }, login) {
    dialog.close();
    onSelect({ source, record_source: record_source ?? undefined, ...login });
  }

  function showLoginForm({ name, host, address }) {
    const user = createInput(), password = createInput({ type: "password", autocomplete: "new-password" });
    const submit = async () => {
      const login = { user: user.value.trim(), password: password.value };
      const { channels } = await post("discovery/streams", { address, ...login });
      if (!channels.length) return statusLine.showError("This camera names no stream. Type its address.");
      if (channels.length === 1) return selectChannel(channels[0], login);
      setChildren(body, h("p", "Which channel of ", h("bdi", name), "?"), h(".list", channels.map((choice) =>
        h("button.row.entry", { onclick: () => selectChannel(choice, login) },
          h("span.grow", h("strong", `Channel ${choice.channel}`), h("small", choice.source)), createIcon("next")))));
    };
    setChildren(body, createForm(statusLine, submit, h("p", "The login of ", h("bdi", name), `, at ${host}:`),
      h(".pair", createField("User", user), createField("Password", password)), h(".actions", h("button.button.primary", "Use this camera"))));
    user.focus();
  }

  runControlAction(body, searchCameras, statusLine.showError);
}
