// A report's stacks: a flame graph and the hot functions, for a chosen phase and weight.
class Profile extends FlameCard {
  static FIRST_FUNCTIONS = 15;
  static MORE_FUNCTIONS = 100;
  static KINDS = { program: "--hue-1", kernel: "--hue-0", generated: "--hue-2", "no code": "--idle" };

  constructor(host, data) {
    super(data);
    this.frames = data.frames.map(([name, module]) => ({ name, module }));
    this.phaseFrames = data.phases.map((name) => ({ name, module: "" }));
    this.phaseChoice = this.choice(["All phases", ...data.phases]);
    const choices = data.phases.length ? [element("label", {}, "Phase ", this.phaseChoice)] : [];
    host.append(this.card(choices), ...this.table());
    this.choose();
  }

  table() {
    const sorter = (label, key) => {
      const heading = element("th", { scope: "col" }, this.button(label, () => {
        for (const each of heading.parentNode.children) each.removeAttribute("aria-sort");
        heading.setAttribute("aria-sort", "descending");
        this.order = key;
        this.list();
      }));
      return heading;
    };
    const name = (label) => element("th", { scope: "col", class: "text plain" }, label);
    const headings = [name("Function"), name("Module"), sorter("Self", "own"), sorter("With callees", "total")];
    headings[2].setAttribute("aria-sort", "descending");
    this.order = "own";
    this.body = element("tbody");
    this.count = element("span");
    this.more = this.button("Show more", () => { this.limit += Profile.MORE_FUNCTIONS; this.list(); });
    const head = element("thead", {}, element("tr", {}, ...headings));
    const table = element("table", { "aria-label": "Hot functions" }, head, this.body);
    const footer = element("div", { class: "tools" }, this.more, this.count);
    const sheet = element("div", { class: "sheet" }, element("div", { class: "scroller" }, table), footer);
    return [element("h3", {}, "Hot functions"), sheet];
  }

  framesOf(path) {
    const frames = [];
    for (; path; path = this.paths[path - 1][0]) frames.push(this.frames[this.paths[path - 1][1]]);
    return frames.reverse();
  }

  choose() {
    const [weight, phase] = [this.weightChoice.selectedIndex, this.phaseChoice.selectedIndex - 1];
    const newNode = (frame) => ({ ...frame, total: 0, own: 0, children: [], byFrame: new Map() });
    const nodes = [this.root = newNode({ name: "all", module: "" })];
    const functions = new Map();
    for (const [rowPhase, path, ...amounts] of this.rows) {
      const amount = amounts[weight];
      if (!amount || (phase >= 0 && phase !== rowPhase)) continue;
      const frames = this.framesOf(path);
      let node = this.root;
      node.total += amount;
      for (const frame of phase < 0 && this.phases.length ? [this.phaseFrames[rowPhase], ...frames] : frames) {
        if (!node.byFrame.has(frame)) {
          nodes.push(newNode(frame));
          node.byFrame.set(frame, nodes.at(-1));
        }
        node = node.byFrame.get(frame);
        node.total += amount;
      }
      node.own += amount;
      const leaf = frames.at(-1);
      for (const frame of new Set(frames.filter((each) => each.module || each === leaf))) {
        if (!functions.has(frame)) functions.set(frame, { ...frame, total: 0, own: 0 });
        functions.get(frame).total += amount;
      }
      functions.get(leaf).own += amount;
    }
    for (const node of nodes) {
      node.children = [...node.byFrame.values()];
      // Phases keep the order in which they ran.
      const rank = (each) => this.phases.indexOf(each.name);
      const arePhases = node === this.root && phase < 0 && this.phases.length;
      node.children.sort((a, b) => (arePhases ? rank(a) - rank(b) : (a.name > b.name) - (a.name < b.name)));
    }
    this.functions = [...functions.values()];
    this.showKeys(new Set(nodes.map((node) => this.kind(node))));
    this.graph.show(this.root);
    this.search();
  }

  showKeys(kinds) {
    this.keys.replaceChildren(...Object.keys(Profile.KINDS).filter((kind) => kinds.has(kind)).map((kind) => (
      this.key(`var(${Profile.KINDS[kind]})`, kind === "no code" ? "phase, process or label" : `${kind} code`)
    )));
  }

  kind({ module }) {
    return new Map([["", "no code"], ["[kernel]", "kernel"], ["[jit]", "generated"]]).get(module) ?? "program";
  }

  // A name keeps its shade, so that the eye can follow it.
  colour(node) {
    const base = `var(${Profile.KINDS[this.kind(node)]})`;
    if (!node.module) return base;
    const shade = [...node.name.slice(0, 40)].reduce((hash, c) => (hash * 31 + c.codePointAt(0)) % 101, 7);
    const second = this.kind(node) === "program" ? "--hue-4" : "--hue-6";
    return `color-mix(in srgb, var(${second}) ${Math.round(0.7 * shade)}%, ${base})`;
  }

  amount(value) {
    const share = this.root.total ? 100 * value / this.root.total : 0;
    return value ? `${this.figure(value)} (${share.toFixed(1)}%)` : "0";
  }

  describe(node) {
    const own = node.own && node.own !== node.total ? [`self ${this.amount(node.own)}`] : [];
    return [this.amount(node.total), ...own, ...(node.module ? [`in ${node.module}`] : [])].join(", ");
  }

  search() {
    super.search();
    this.limit = Profile.FIRST_FUNCTIONS;
    this.list();
  }

  functionRow(each) {
    const find = this.button(element("bdi", { title: each.name }, each.name), () => {
      this.query.value = each.name;
      this.search();
    });
    const cells = ["own", "total"].map((key) => {
      const cell = element("td", { class: "bar" }, this.amount(each[key]));
      cell.style.setProperty("--share", each[key] / this.root.total);
      return cell;
    });
    const module = element("td", { class: "text" }, element("bdi", {}, each.module));
    return element("tr", {}, element("th", { scope: "row", class: "text" }, find), module, ...cells);
  }

  list() {
    const query = this.query.value.toLowerCase();
    const listed = this.functions.filter((each) => each.name.toLowerCase().includes(query));
    listed.sort((a, b) => b[this.order] - a[this.order] || b.total - a.total);
    const shown = listed.slice(0, this.limit);
    this.body.replaceChildren(...shown.map((each) => this.functionRow(each)));
    this.more.hidden = shown.length === listed.length;
    this.count.textContent = `${shown.length} of ${listed.length.toLocaleString("en")} functions`;
  }
}

mount(".profile", (host, data) => new Profile(host, data));
