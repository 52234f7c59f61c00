import { post } from "./api.js";
import { h } from "./dom.js";
import { createField, createForm, createInput, createStatusLine } from "./widgets.js";

export function createLoginView(onSignedIn) {
  const password = createInput({ type: "password", autocomplete: "current-password", required: true });
  const statusLine = createStatusLine();
  const submit = async () => {
    password.select();
    await post("session", { password: password.value });
    await onSignedIn();
  };
  queueMicrotask(() => password.focus());
  return h("main.login", h("section.card.stack",
    h("img", { src: "static/logo.svg", alt: "", width: 52, height: 52 }),
    h("h1", "Scenewise"),
    createForm(statusLine, submit, createField("Password", password), statusLine, h("button.button.primary", "Sign in"))),
    h("small", "Forgotten it? Run ", h("code", "scenewise password"), " on the camera."));
}
