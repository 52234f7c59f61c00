// The camera's JSON API. Addresses are relative, so the page also works under a proxy's path.

import { formatSentence } from "./format.js";

// The API's messages name settings and flags; these name the page's fields instead.
const MESSAGES_BY_CODE = {
  no_broker: () => "type the broker's address first",
  broker_user_missing: () => "fill in User too, because a password needs one",
  broker_login: (message) => `${message}. Check User and Password`,
  main_stream_host: () => "the main stream is on another host or port, so fill in Address and the login again too",
  invalid_setting: (message, { setting, problem }) => (/^(zones|lines|ignore|masks|schedule)\[/.test(setting) ? problem : message),
};

/** Whether a hub serves this page for another camera, under cameras/ID/. */
export const IS_MEMBER_PAGE = /\/cameras\/[0-9a-f]{8}\/$/.test(location.pathname);

/** A failed request. `status` is 0 without a response; `code` and `details` are the API's, if it sent any. */
export class ApiError extends Error {
  constructor(message, status, { code, details } = {}) {
    super(formatSentence(MESSAGES_BY_CODE[code]?.(message, details) ?? message));
    Object.assign(this, { status, code, details });
  }
}

export async function sendRequest(method, path, body, signal) {
  const request = { method, signal };
  if (method !== "GET") {
    request.headers = { "Content-Type": "application/json" };
    request.body = JSON.stringify(body ?? {});
  }
  let response, responseBody;
  try {
    response = await fetch(`api/${path}`, request);
    responseBody = response.headers.get("Content-Type")?.includes("json") ? await response.json() : null;
  } catch (error) {
    throw error.name === "AbortError" && signal?.reason?.name !== "TimeoutError" ? error : new ApiError("the camera does not answer", 0);
  }
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("signedout"));
  if (!response.ok) throw new ApiError(responseBody?.error ?? `the camera answered ${response.status}`, response.status, responseBody ?? {});
  return responseBody;
}

export const get = (path, signal) => sendRequest("GET", path, undefined, signal);
export const post = (path, body) => sendRequest("POST", path, body);
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Resolve once the tab is visible, so that a hidden tab sends no requests. */
export async function waitUntilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
