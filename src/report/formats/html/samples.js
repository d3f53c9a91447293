"use strict";
const PAGE_SIZE = 20;
const samples = JSON.parse(document.getElementById("sample-data").textContent);
const [form, list, more] = ["filters", "samples", "more"].map((id) => document.getElementById(id));
let waiting = [];

// Strings become text nodes, never markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function side(label, facts, ...text) {
  return element("div", "", element("b", "", label), " ", element("span", "small", facts), element("pre", "", ...text));
}

function card(sample) {
  const sides = sample.answers.map((answer) => side(answer.label, answer.facts, answer.shared, element("mark", "", answer.own)));
  if (sample.reference !== null) sides.unshift(side("reference", "", sample.reference));
  const title = element("h3", "", sample.title, ...sample.kinds.map((kind) => element("span", "tag", kind)));
  const prompt = element("details", "", element("summary", "", "prompt"), element("pre", "", sample.prompt ?? "(not in this page)"));
  const pictures = sample.pictures.map((src) => Object.assign(element("img", ""), { src, alt: "a picture of the prompt" }));
  return element("article", "", title, ...pictures, prompt, element("div", "sides", ...sides));
}

function showMore() {
  list.append(...waiting.splice(0, PAGE_SIZE).map(card));
  more.hidden = waiting.length === 0;
}

function applyFilters() {
  const kind = form.elements.filter.value;
  const wanted = form.elements.search.value.toLowerCase();
  const asWritten = (text) => text.replaceAll("·", " ").replaceAll("→", "\t").replaceAll("↵", "");
  const texts = (sample) => [
    sample.title,
    sample.prompt ?? "",
    sample.reference ?? "",
    ...sample.answers.flatMap((answer) => [answer.shared + answer.own, answer.shared + asWritten(answer.own)]),
  ];
  waiting = samples.filter(
    (sample) => (kind === "all" || sample.kinds.includes(kind)) && texts(sample).some((text) => text.toLowerCase().includes(wanted)),
  );
  list.replaceChildren(waiting.length === 0 ? element("p", "small", "No sample matches.") : "");
  showMore();
}

form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
// A browser may restore the filters when the reader comes back.
addEventListener("pageshow", applyFilters);
more.addEventListener("click", showMore);
applyFilters();
