// DOM construction. Strings always become text nodes, so user text is never parsed as markup.

const ICONS = {
  live: "M5 6h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V8a2 2 0 0 1 2-2zM15 10.5l6-3v9l-6-3",
  events: "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
  cameras: "M3.5 11L12 4l8.5 7M6 9.5V20h12V9.5M12 11.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5z",
  zones: "M4 9l8-5 8 4-2 11-11 1z",
  lines: "M4 18L20 6M9 7l6 10m.5-4l-.5 4-3.8-1.4",
  ignore: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17zM6 6l12 12",
  masks: "M3 12c2.5-4 5.5-6 9-6s6.5 2 9 6c-2.5 4-5.5 6-9 6s-6.5-2-9-6zM4 4l16 16",
  regions: "M4 20V5M20 20V5M4 8h16M4 17h16M9.5 8v9M14.5 8v9",
  learning: "M4 4v16h16M8 15l3.5-4.5 3 2L20 6",
  settings: "M4 7h8m4 0h4M4 17h4m4 0h8M14 5a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM10 15a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12.5l4.5 4.5L19 7.5",
  plus: "M12 5v14M5 12h14",
  play: "M8 5.5v13l11-6.5z",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 19.5h14",
  next: "M9 6l6 6-6 6",
};

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((rule) => element.style.setProperty(...rule));
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replace an element's children. Lists are flattened; false, null and "" are left out. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Replace the children of `element` with `render()` only if `dependencies` changed, so playback and clicks are not interrupted. */
export function updateChildren(element, dependencies, render) {
  const key = JSON.stringify(dependencies);
  if (key !== element.renderKey) setChildren(element, render());
  element.renderKey = key;
}

/** `h("p.note", {title: "…"}, child, …)`; the attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return populateElement(element, children[0]?.constructor === Object ? children.shift() : {}, children);
}

export function svg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function downloadFile(href, name = "") {
  h("a", { href, download: name }).click();
}

export function createIcon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
}
