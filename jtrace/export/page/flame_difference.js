// Two sides' stacks in one flame graph, coloured by the change from A to B.
class FlameDifference extends FlameCard {
  static WIDTHS = { "A and B": (a, b) => a + b, A: (a) => a, B: (_, b) => b };
  static FULL_COLOUR_RATIO = 2;

  constructor(host, data) {
    super(data);
    this.widthChoice = this.choice(Object.keys(FlameDifference.WIDTHS));
    host.append(this.card([element("label", {}, "Width ", this.widthChoice)]));
    const keys = [[0.5, "half or less in B"], [1, "the same"], [2, "double or more in B"]];
    this.keys.append(...keys.map(([b, label]) => this.key(this.colour({ a: 1, b }), label)));
    this.choose();
  }

  choose() {
    const first = 2 * this.weightChoice.selectedIndex;
    const width = FlameDifference.WIDTHS[this.widthChoice.value];
    const nodes = [];
    for (const [name, caller, totals, own] of this.branches) {
      const [a, b] = totals.slice(first);
      const node = { name: this.names[name], a, b, own: own.slice(first, first + 2), total: width(a, b), children: [] };
      if (node.total) nodes[caller]?.children.push(node);
      nodes.push(node);
    }
    [this.root] = nodes;
    this.graph.show(this.root);
    this.search();
  }

  // By the ratio, since the width already tells how much that is.
  colour({ a, b }) {
    const strength = Math.abs(Math.log(b / a) / Math.log(FlameDifference.FULL_COLOUR_RATIO)) || 0;
    const percent = Math.round(100 * Math.min(1, strength));
    return `color-mix(in srgb, var(${b > a ? "--hue-1" : "--hue-0"}) ${percent}%, var(--idle))`;
  }

  change(a, b) {
    const [from, to] = [a, b].map((value) => (value ? this.figure(value) + (this.perSecond ? "/s" : "") : "0"));
    if (!a || !b) return `${from} to ${to}`;
    const percent = { style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1 };
    return `${from} to ${to} (${(b / a - 1).toLocaleString("en", percent)})`;
  }

  describe({ a, b, own }) {
    const isTelling = own.some(Boolean) && (own[0] !== a || own[1] !== b);
    return [this.change(a, b), ...(isTelling ? [`self ${this.change(...own)}`] : [])].join(", ");
  }
}

mount(".difference", (host, data) => new FlameDifference(host, data));
