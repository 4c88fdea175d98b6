"use strict";

// Strings become text nodes, so no name is ever parsed as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function element(name, attributes = {}, ...children) {
  return filled(document.createElement(name), attributes, children);
}

function shape(name, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

function mount(selector, draw) {
  for (const host of document.querySelectorAll(selector)) {
    draw(host, JSON.parse(host.closest("section").querySelector("script").textContent));
  }
}
