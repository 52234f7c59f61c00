// The form for `notify`. The camera sends back only the scheme of each address.

import { post } from "./api.js";
import { h } from "./dom.js";
import { saveSettings, state } from "./state.js";
import { confirmAction, createButton, createField, createForm, createInput, createReactiveSlot, createStatusLine } from "./widgets.js";

const generateTopic = () => `scenewise-${[...crypto.getRandomValues(new Uint8Array(16))].map((byte) => "abcdefghjkmnpqrstuvwxyz123456789"[byte % 32]).join("")}`;

export function createNotifyForm({ action = "Add", extra, onDone } = {}) {
  const address = createInput({ inputmode: "url", placeholder: "ntfy://your-topic" });
  const statusLine = createStatusLine();
  let testedAddress;

  function fillGeneratedTopic() {
    const topic = generateTopic();
    address.value = `ntfy://${topic}`;
    statusLine.showSuccess(`In the ntfy app, subscribe to ${topic}, then send a test. Pictures will pass through ntfy.sh.`);
  }

  async function sendTest() {
    const text = address.value.trim();
    statusLine.showProgress("Sending…");
    try {
      await post("test/notify", text ? { notify: [text] } : {});
      testedAddress = text;
      statusLine.showSuccess("It was sent. Look at your phone.");
      return true;
    } catch (error) {
      statusLine.showError(error.message);
      return false;
    }
  }

  async function submit() {
    const text = address.value.trim();
    if (!text) return onDone && state.settings.notify.length ? onDone() : statusLine.showError("Type an address first.");
    if (text !== testedAddress && !(await sendTest())) return;
    await saveSettings("POST", "notify", { add: text });
    element.reset();
    statusLine.showSuccess("Saved.");
    onDone?.();
  }

  async function removeAddress({ id, name }) {
    if (await confirmAction(`Stop notifying ${name}?`, "The address, and what is waiting for it, are forgotten.", "Forget it")) await saveSettings("POST", "notify", { remove: id });
  }

  const current = createReactiveSlot(() => state.settings.notify, (entries) => entries.map((entry) =>
    h(".row.current", h("strong.grow", entry.name), createButton("plain", "Remove", () => removeAddress(entry)))));
  const element = createForm(statusLine, submit, current,
    createField("Send to", address, "An Apprise URL, for ntfy, Telegram, Pushover, e-mail and others. It is kept secret."),
    h(".tools", createButton("plain", "Make an ntfy topic", fillGeneratedTopic)),
    statusLine, h(".actions", extra, createButton("", "Send a test", sendTest), h("button.button.primary", action)));
  element.ariaLabel = "notify";
  return element;
}
