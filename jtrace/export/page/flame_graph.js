// Draws a tree of {name, total, children} from the top down, with zoom and search.
// `describe(node)` gives the words for its figures, and `colour(node)` its background.
class FlameGraph {
  static ROW_PIXELS = 20;
  static NARROWEST_PIXELS = 1;
  static LABELLED_PIXELS = 22;

  constructor(host, { describe, colour }) {
    Object.assign(this, { describe, colour, query: "", boxes: new Map() });
    const label = "Flame graph. Arrow keys move, Enter zooms in and Escape zooms out.";
    this.area = element("div", { class: "frames", tabindex: 0, role: "application", "aria-label": label });
    this.caption = element("p", { class: "caption", role: "status" });
    host.classList.add("flame");
    host.append(this.caption, this.area);

    const nodeAt = (event) => event.target.flameNode;
    this.area.addEventListener("mousemove", (event) => this.select(nodeAt(event)));
    this.area.addEventListener("click", (event) => nodeAt(event) && this.zoom(nodeAt(event)));
    this.area.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.root && this.area.clientWidth !== this.pixels && this.draw()).observe(host);
  }

  // The zoom stays where it was, as far as the new tree has those names.
  show(root) {
    const names = this.zoomed ? this.lineage(this.zoomed).slice(1).map((node) => node.name) : [];
    this.root = root;
    this.parents = new Map();
    for (const waiting = [root]; waiting.length;) {
      const node = waiting.pop();
      for (const child of node.children) {
        this.parents.set(child, node);
        waiting.push(child);
      }
    }
    let node = root;
    for (const name of names) {
      const child = node.children.find((each) => each.name === name);
      if (!child) break;
      node = child;
    }
    this.zoom(node);
  }

  lineage(node) {
    const nodes = [];
    for (; node; node = this.parents.get(node)) nodes.unshift(node);
    return nodes;
  }

  zoom(node) {
    this.zoomed = this.selected = node;
    this.draw();
  }

  // Returns the matching share of the whole. A match inside another counts once.
  search(query) {
    this.query = query.toLowerCase();
    this.draw();
    const matched = (node) => (
      this.matches(node) ? node.total : node.children.reduce((sum, child) => sum + matched(child), 0)
    );
    return this.root.total ? matched(this.root) / this.root.total : 0;
  }

  matches(node) {
    return this.query !== "" && node !== this.root && node.name.toLowerCase().includes(this.query);
  }

  addBox(node, depth, left, width) {
    const box = element("div", {}, width * this.pixels >= FlameGraph.LABELLED_PIXELS ? node.name : "");
    box.flameNode = node;
    box.classList.toggle("match", this.matches(node));
    box.style.top = `${depth * FlameGraph.ROW_PIXELS}px`;
    box.style.left = `${100 * left}%`;
    box.style.width = `${100 * width}%`;
    box.style.setProperty("--colour", this.colour(node));
    this.boxes.set(node, box);
    this.rows = Math.max(this.rows, depth + 1);
    return box;
  }

  addTree(node, depth, left, width) {
    this.addBox(node, depth, left, width);
    for (const child of node.children) {
      const share = child.total / this.zoomed.total;
      if (share * this.pixels >= FlameGraph.NARROWEST_PIXELS) this.addTree(child, depth + 1, left, share);
      left += share;
    }
  }

  draw() {
    this.pixels = this.area.clientWidth;
    this.boxes.clear();
    this.rows = 0;
    const callers = this.lineage(this.zoomed).slice(0, -1);
    callers.forEach((node, depth) => this.addBox(node, depth, 0, 1).classList.add("caller"));
    this.addTree(this.zoomed, callers.length, 0, 1);
    const boxes = document.createDocumentFragment();
    for (const box of this.boxes.values()) boxes.append(box);
    this.area.replaceChildren(boxes);
    this.area.style.height = `${this.rows * FlameGraph.ROW_PIXELS}px`;
    this.area.classList.toggle("searched", this.query !== "");
    this.select(this.boxes.has(this.selected) ? this.selected : this.zoomed);
  }

  select(node) {
    if (!this.boxes.has(node)) return;
    this.boxes.get(this.selected)?.classList.remove("selected");
    this.selected = node;
    this.boxes.get(node).classList.add("selected");
    this.caption.replaceChildren(element("bdi", {}, node.name), element("span", {}, this.describe(node)));
  }

  press(event) {
    const node = this.selected;
    const drawn = (parent) => (parent?.children ?? []).filter((child) => this.boxes.has(child));
    const siblings = drawn(this.parents.get(node));
    const widest = (nodes) => nodes.sort((a, b) => b.total - a.total)[0];
    const act = {
      ArrowUp: () => this.select(this.parents.get(node)),
      ArrowDown: () => this.select(widest(drawn(node))),
      ArrowLeft: () => this.select(siblings[siblings.indexOf(node) - 1]),
      ArrowRight: () => this.select(siblings[siblings.indexOf(node) + 1]),
      Enter: () => this.zoom(node),
      Escape: () => this.zoom(this.root),
    }[event.key];
    if (!act) return;
    event.preventDefault();
    act();
    this.boxes.get(this.selected).scrollIntoView({ block: "nearest" });
  }
}
