// An event's list card, and the dialog to play, correct, keep or delete it.

import { get, post, sendRequest, sleep } from "./api.js";
import { createIcon, downloadFile, h, setChildren, updateChildren } from "./dom.js";
import { state } from "./state.js";
import { bindLoader, confirmAction, createButton, createCheckboxGroup, createDefinitionList, createEmptyState, createForm, createInput, createStatusLine, openDialog, runControlAction, showToast } from "./widgets.js";
import { OBJECT_CLASSES, createLabelBadge, formatDateTime, formatDay, formatDuration, formatPercent, formatTime } from "./format.js";

const getEventPath = (event) => `${event.apiPrefix ?? ""}events/${encodeURIComponent(event.id)}`;
const getImageUrl = (event, name) => `api/${getEventPath(event)}/${name}.jpg?version=${event.picture_version}`;

function createThumbnail(event) {
  const image = event.has_picture && h("img", { src: getImageUrl(event, "thumbnail"), alt: "", loading: "lazy", onerror: () => image.remove() });
  return h("span.thumbnail", createIcon("live"), image);
}

export function createEventRow(event) {
  return h("a.row.event-row", { href: `#${getEventPath(event)}` }, createThumbnail(event),
    h("span.grow", createLabelBadge(event.label), h("small.one-line", event.zones.join(", "))),
    h("small", formatDay(event.start) === "Today" ? formatTime(event.start) : formatDateTime(event.start)));
}

export function createEventCard(event, query) {
  return h("a.event", { "data-id": event.id, href: `#${getEventPath(event)}${query.size ? `?${query}` : ""}` }, createThumbnail(event),
    h("span.length", event.is_kept && "Kept ·", event.has_clip && createIcon("play"), event.text ? event.kind : event.duration == null ? "now" : formatDuration(event.duration)),
    h("span.caption", h("span.row", h("span.grow", createLabelBadge(event.label)), h("small", formatTime(event.start))),
      h("small.one-line", event.zones.join(", ") || "No zone")));
}

/** Create the media element of `event`. Playback resumes at the position of `previousVideo`. */
function createPlayer(event, previousVideo) {
  const poster = event.has_picture && getImageUrl(event, "picture");
  const image = poster && h("img.media", { src: poster, alt: "The event's picture" });
  if (image && event.has_picture_before) return h(".stack", h("small", "Before"), h("img.media", { src: getImageUrl(event, "before"), alt: "The scene before" }), h("small", "After"), image);
  if (!event.has_clip) return image || h("p.quiet", "Its picture and clip are no longer kept.");
  let position = previousVideo?.currentTime || event.clip_offset;
  const createVideo = (autoplay) => {
    const clip = `api/${getEventPath(event)}/clip.mp4`;
    const src = `${clip}?duration=${event.duration}#t=${position}`;
    // Not every browser decodes H.265, and some then play only the sound.
    const switchToH264 = () => !element.src.includes("codec=") && (element.src = `${clip}?part=1&codec=h264`);
    // A failed <video> never loads again, so offer a new one.
    const onerror = () => {
      if (!element.src.includes("codec=")) position = element.currentTime || position;
      if (element.error.code !== MediaError.MEDIA_ERR_NETWORK && switchToH264()) return;
      const retryButton = createButton("", "The clip could not be loaded. Try again", () => retryButton.replaceWith(createVideo(true)));
      element.replaceWith(retryButton);
    };
    const element = h("video.media", { src, poster, autoplay, controls: true, playsinline: true, onerror, onloadedmetadata: () => element.videoWidth || switchToH264() });
    return element;
  };
  if (previousVideo || !image) return createVideo(Boolean(previousVideo) && (previousVideo.ended || !previousVideo.paused));
  const playButton = h("button.still", { "aria-label": "Play the clip", onclick: () => playButton.replaceWith(createVideo(true)) }, image, createIcon("play"));
  return playButton;
}

const ERASE_OPTIONS = { erase_lessons: "Erase it from lessons too", erase_shared_clip: "Erase the shared clip too" };

/** For each key of ERASE_OPTIONS, a sentence on what else shows the visit, or "" if nothing does. */
function describeOtherCopies({ lessons, clip_shared_with: others }) {
  const labels = [...new Set(lessons.map(({ label }) => (label === "clutter" ? "nothing" : label)))].join(", ");
  const events = others.length === 1 ? "another event" : `${others.length} other events`;
  return {
    erase_lessons: labels && `This visit is also stored in ${lessons.length === 1 ? "a lesson" : `${lessons.length} lessons`} (${labels}).`,
    erase_shared_clip: others.length ? `Its clip is shared with ${events}${others.some(({ is_kept }) => is_kept) ? ", and is marked as kept" : ""}. Other events keep their own pictures.` : "",
  };
}

/**
 * Open the dialog of event `id`. `onClose` is called if the user closes it.
 * For another camera, `apiPrefix` leads to its API, `getState` returns its state if known, and `getHash` links to one of its events.
 */
export function openEventDialog(id, onClose, { apiPrefix = "", getState = () => state, getHash = (id) => `#${getEventPath({ id })}` } = {}) {
  const title = h("span", "Event"), screen = h(".screen"), labelChips = h(".chips"), details = h("div"), actions = h(".actions"), statusLine = createStatusLine();
  const name = createInput({ placeholder: "Or type a new label", "aria-label": "A new label", maxlength: 40, required: true });
  const correctionPanel = h(".stack.teaching", { hidden: true }, h("strong", "Wrong? Tap what it was, and the camera learns."), labelChips,
    createForm(statusLine, () => teachLabel(name.value), h(".row", name, h("button.button", "Teach")), statusLine));
  const body = h(".stack", screen, actions, correctionPanel, details);
  let event;

  function renderEvent() {
    const labels = [...new Set(["clutter", ...OBJECT_CLASSES, ...(getState()?.settings.known_labels ?? [])])].filter((label) => label !== event.label);
    setChildren(title, createLabelBadge(event.label), h("small", `${formatDay(event.start)}, ${formatTime(event.start)}`));
    updateChildren(screen, [event.has_picture, event.picture_version, event.has_clip, event.duration], () => createPlayer(event, screen.querySelector("video")));
    updateChildren(labelChips, labels, () => labels.map((label) => {
      const chip = h("button.chip", { onclick: () => runControlAction(chip, () => teachLabel(label), statusLine.showError) }, createLabelBadge(label));
      return chip;
    }));
    updateChildren(actions, [event.is_kept, event.has_clip, event.duration], () => event.duration != null && [
      createButton("first", event.is_kept ? [createIcon("check"), "Kept"] : "Keep", toggleKept, { "aria-pressed": event.is_kept, title: "A kept event is never erased by age" }),
      event.has_clip && createButton("", [createIcon("download"), "Download"], () => downloadFile(`api/${getEventPath(event)}/clip.mp4?part=1`)),
      createButton("danger", "Delete", deleteEvent),
    ]);
    correctionPanel.hidden = !event.has_picture || Boolean(event.text);
    if (event.text) return setChildren(details, h("p", event.text), event.visit && h("a.button", { href: getHash(event.visit) }, "Open the visit"));
    setChildren(details, createDefinitionList([
      ["Length", event.duration == null ? "Still going on" : formatDuration(event.duration)],
      ["Zones", event.zones.join(", ")],
      ["Crossed", event.crossed.map(({ line, direction }) => `${line}, ${direction}`).join("; ")],
      ["Score", formatPercent(event.score)],
      ["Notification", !event.armed ? "None: the camera was disarmed" : null],
    ]));
  }

  async function loadEvent() {
    try {
      const current = { ...(await get(getEventPath({ id, apiPrefix }))), apiPrefix };
      if (event?.duration === null && current.duration !== null) await sleep(2); // until its clip is complete
      event = current;
      renderEvent();
    } catch (error) {
      if (error.status !== 404) throw error;
      setChildren(body, createEmptyState("events", "There is no such event", "It may have been deleted."));
    }
  }

  async function toggleKept() {
    await sendRequest("PATCH", getEventPath(event), { is_kept: !event.is_kept });
    await loadEvent();
  }

  async function deleteEvent() {
    const notes = describeOtherCopies(await get(`${getEventPath(event)}/deletion`));
    const groups = Object.entries(notes).filter(([, note]) => note).map(([option, note]) => createCheckboxGroup(note, [option], [], undefined, (name) => ERASE_OPTIONS[name]));
    const consequence = `Its pictures${notes.erase_shared_clip ? "" : ", its clip"} and its crops on the Learning page are erased. This cannot be undone.`;
    if (!(await confirmAction("Delete this event?", consequence, "Delete", ...groups))) return;
    const query = new URLSearchParams(groups.flatMap((group) => group.getSelected()).map((option) => [option, true]));
    const { shared_clip, lessons } = await sendRequest("DELETE", `${getEventPath(event)}?${query}`);
    dialog.close();
    showToast(["Deleted.", shared_clip && "Its clip stays, since another event shares it.", lessons.length && "It stays in a lesson until you undo that."].filter(Boolean).join(" "));
  }

  async function teachLabel(newLabel) {
    const { lesson, effect } = await post(`${apiPrefix}lessons`, { label: newLabel, events: [event.id] });
    name.value = "";
    setChildren(statusLine);
    await loadEvent();
    const undo = async () => {
      await sendRequest("DELETE", `${apiPrefix}lessons/${lesson}`);
      await loadEvent();
      showToast("That lesson is forgotten.");
    };
    showToast(effect, { undo });
  }

  const dialog = openDialog(title, bindLoader(body, () => getState()?.event_changes, loadEvent));
  dialog.addEventListener("close", () => dialog.returnValue !== "left" && onClose());
}
