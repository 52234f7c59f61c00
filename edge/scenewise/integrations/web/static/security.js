// The password, HTTPS and the API's token.

import { IS_MEMBER_PAGE, post, sendRequest } from "./api.js";
import { h } from "./dom.js";
import { enqueueSave, patchSettings, state } from "./state.js";
import { confirmAction, createButton, createCard, createField, createForm, createInput, createReactiveSlot, createStatusLine, createToggle, guardEdits, openDialog, showToast } from "./widgets.js";

export function createSecurityCard() {
  if (IS_MEMBER_PAGE) return createCard("Access", h("p.quiet", "Set the password and the token on this camera's own page."));
  const signOut = async () => {
    await sendRequest("DELETE", "session");
    dispatchEvent(new Event("signedout"));
  };
  const selectAccessState = () => ["has_password", "has_certificate", "has_token"].map((key) => state.settings[key]);
  return createCard("Access", createReactiveSlot(selectAccessState, ([hasPassword, hasCertificate, hasToken]) => h(".list",
    createRow("Password", hasPassword ? "Every visitor must sign in" : "None, so the page opens only on the camera itself",
      createButton(hasPassword ? "" : "primary", hasPassword ? "Change" : "Set a password", openPasswordDialog)),
    hasCertificate ? createRow("HTTPS", "On, with your own certificate")
      : createToggle("HTTPS", "The camera signs its own certificate, so a browser warns once", () => state.settings.web_https, switchScheme),
    createRow("API token", hasToken ? "There is one, for scripts and Prometheus" : "For scripts and Prometheus",
      hasToken ? createButton("danger", "Revoke", revokeToken) : createButton("", "Make one", makeToken)),
    hasPassword && createRow("Paired pages", "Other cameras' pages that show this one", createButton("", "Show", async () => (await import("./pairings.js")).openPairingsDialog())),
    hasPassword && createRow("This browser", "Signed in for 30 days", createButton("", "Sign out", signOut)))));
}

function createRow(title, detail, ...controls) {
  return h(".row", h(".grow", h("strong", title), h("small", detail)), controls);
}

async function switchScheme(isOn) {
  try {
    await patchSettings({ web_https: isOn });
  } catch (error) {
    return showToast(error.message, { isError: true });
  }
  navigateToScheme(isOn ? "https" : "http");
}

/** Reload the page with `scheme` on the same port, which a URL omits if it is the old scheme's default. */
function navigateToScheme(scheme) {
  const targetUrl = new URL(location), port = location.port || (location.protocol === "https:" ? "443" : "80");
  targetUrl.protocol = scheme;
  if (targetUrl.protocol !== location.protocol) targetUrl.port = port;
  setTimeout(() => location.replace(targetUrl), 2500); // lets the user read the toast
  showToast(`Moving to ${targetUrl.origin}…`);
}

function openPasswordDialog() {
  const createPasswordInput = (autocomplete, minlength) => createInput({ type: "password", required: true, autocomplete, minlength });
  const current = createPasswordInput("current-password"), newPassword = createPasswordInput("new-password", 8), confirmation = createPasswordInput("new-password"), statusLine = createStatusLine();
  const submit = async () => {
    if (newPassword.value !== confirmation.value) return statusLine.showError("The two new passwords differ.");
    const session = await enqueueSave(() => post("password", { password: newPassword.value, current: current.value }));
    dialog.close();
    showToast("The password is set.");
    if (!session.is_signed_in) navigateToScheme("https"); // the first password enables HTTPS
  };
  const dialog = openDialog("Password", createForm(statusLine, submit, state.settings.has_password && createField("Current password", current),
    createField("New password", newPassword, "8 characters or more. Other browsers are signed out."), createField("The same again", confirmation), statusLine,
    h(".actions", h("button.button.primary", "Save"))));
  dialog.classList.add("narrow");
}

async function makeToken() {
  const { token } = await post("token");
  const tokenInput = createInput({ readonly: true, value: token, onfocus: () => tokenInput.select() });
  const copyToken = async () => {
    tokenInput.select();
    // The clipboard API is missing over plain HTTP, and may be denied.
    const isCopied = (await navigator.clipboard?.writeText(token).then(() => true, () => false)) || document.execCommand("copy");
    showToast(isCopied ? "Copied." : "This browser would not copy it. Copy the selected text yourself.", { isError: !isCopied });
  };
  const dialog = openDialog("Your new token", createField("Token", tokenInput, "Copy it now: it is not shown again."),
    h("p", "Send it as ", h("code", "Authorization: Bearer TOKEN"), "."), h(".actions", createButton("primary", "Copy", copyToken)));
  guardEdits(dialog, () => dialog.open).classList.add("narrow");
}

async function revokeToken() {
  const consequence = state.settings.has_password ? "Scripts that use it stop working. Browsers that are signed in stay signed in."
    : "There is no password, so scripts on the camera itself still get in without it.";
  if (await confirmAction("Revoke the token?", consequence, "Revoke")) await sendRequest("DELETE", "token");
}
