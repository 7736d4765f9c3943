// Builds elements, and updates the page in place. Text from the cluster only ever becomes text nodes.

/**
 * @param {string} tag A tag name, and any classes, each after a dot.
 * @param {Record<string, string>} attributes
 * @param {Content[]} content
 */
export function element(tag, attributes, ...content) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  if (classes.length > 0) made.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  append(made, content);
  return made;
}

/**
 * An element with no attributes but its classes.
 * @param {string} name
 * @param {Content[]} content
 */
export function tag(name, ...content) {
  return element(name, {}, ...content);
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
function append(parent, content) {
  if (Array.isArray(content)) {
    for (const part of content) append(parent, part);
  } else if (content instanceof Node) {
    parent.append(content);
  } else if (content || content === 0) {
    // These characters would reorder the text around them.
    parent.append(String(content).replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd"));
  }
}

/**
 * The URL of a view. An empty segment is left out.
 * @param {string[]} segments
 */
export function pathOf(...segments) {
  return "/" + segments.filter(Boolean).map(encodeURIComponent).join("/");
}

/**
 * @param {string} href
 * @param {Content[]} content
 */
export function link(href, ...content) {
  return element("a", { href }, ...content);
}

/**
 * Gives `parent` this content, and keeps the elements that it can. So the focus, a selection and the scroll position last.
 * @param {Element} parent
 * @param {Content} content
 */
export function show(parent, content) {
  morph(parent, tag("div", content));
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function morph(shown, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) {
      shown.append(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (old instanceof Element && child instanceof Element) {
      copyAttributes(old, child);
      morph(old, child);
    } else if (old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function copyAttributes(shown, wanted) {
  // A canvas gets its size when it is painted.
  const isOwn = (/** @type {string} */ name) => shown instanceof HTMLCanvasElement && ["width", "height"].includes(name);
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !isOwn(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}
