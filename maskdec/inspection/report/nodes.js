// Making elements. Strings become text nodes, so a token is never read as markup.

function byId(id) {
  return document.getElementById(id);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function sheet(name, width, height, ...children) {
  return svg("svg", { class: name, width, height, viewBox: `0 0 ${width} ${height}` }, ...children);
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
