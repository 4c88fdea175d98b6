// A flame graph with its controls. A subclass has `choose`, `describe` and `colour`, and sets `root`.
class FlameCard {
  static SCALES = {
    ns: [[1e9, " s"], [1e6, " ms"], [1e3, " us"]],
    uJ: [[1e9, " kJ"], [1e6, " J"], [1e3, " mJ"]],
    "": [[1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]],
  };

  constructor(data) {
    Object.assign(this, data);
    this.weightChoice = this.choice(data.weights.map((weight) => weight.label));
    this.query = element("input", { type: "search", placeholder: "Search", "aria-label": "Search functions" });
    this.query.addEventListener("input", () => this.search());
    this.matched = element("span", { role: "status" });
    this.keys = element("ul", { class: "keys" });
  }

  card(ownChoices) {
    const choices = element(
      "div",
      { class: "choices" },
      element("label", {}, "Weight ", this.weightChoice),
      ...ownChoices,
      this.query,
      this.button("Reset zoom", () => this.graph.zoom(this.root)),
      this.matched,
    );
    const graph = element("div");
    this.graph = new FlameGraph(graph, {
      describe: (node) => this.describe(node),
      colour: (node) => this.colour(node),
    });
    return element("div", { class: "card flame-card" }, choices, graph, this.keys);
  }

  choice(labels) {
    const select = element("select", {}, ...labels.map((label) => element("option", {}, label)));
    select.addEventListener("change", () => this.choose());
    return select;
  }

  button(label, act) {
    const button = element("button", { type: "button" }, label);
    button.addEventListener("click", act);
    return button;
  }

  key(colour, label) {
    const swatch = element("span", { class: "swatch" });
    swatch.style.setProperty("--colour", colour);
    return element("li", {}, swatch, label);
  }

  figure(value) {
    const { unit, isEstimated } = this.weights[this.weightChoice.selectedIndex];
    const scales = FlameCard.SCALES[unit];
    const [step, suffix] = scales.find(([size]) => value >= size) ?? scales.at(-1);
    const number = (value / step).toLocaleString("en", { maximumSignificantDigits: 3 });
    return `${isEstimated ? "~" : ""}${number}${suffix}`;
  }

  search() {
    const share = this.graph.search(this.query.value);
    this.matched.textContent = this.query.value ? `${(100 * share).toFixed(1)}% match` : "";
  }
}
