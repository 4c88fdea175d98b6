const FIRST_ROWS = 25;
const MORE_ROWS = 200;
const MAX_INDENT_LEVELS = 12;
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

// A flat table is a tree whose rows are all roots.
class Sheet {
  constructor(host, { title, columns, rows, sums }) {
    this.columns = columns;
    this.rows = rows.map(([texts, values, depth, mark], place) => (
      { texts, values, depth, mark, place, children: [], isOpen: true }
    ));
    this.roots = this.growTree();
    this.isTree = this.roots.length < this.rows.length;
    this.limit = this.firstLimit = this.isTree ? MORE_ROWS : FIRST_ROWS;
    this.query = "";
    this.barColumn = columns.findIndex((column) => column.hasBar);
    this.longestBar = this.rows.reduce((most, row) => Math.max(most, row.values[this.barColumn] ?? 0), 0);
    if (this.rows.length > FIRST_ROWS) for (const row of this.rows) row.isOpen = row.depth === 0;

    this.headings = columns.map((column, index) => element(
      "th",
      { scope: "col", class: column.isText ? "text" : "" },
      this.button(column.heading, () => this.sortBy(index)),
    ));
    this.body = element("tbody");
    this.count = element("span", { role: "status" });
    this.more = this.button("Show more", () => { this.limit += MORE_ROWS; this.draw(); });
    this.footer = element("div", { class: "tools" }, this.more, this.count);
    const table = element(
      "table",
      { "aria-label": title },
      element("thead", {}, element("tr", {}, ...this.headings)),
      this.body,
      element("tfoot", {}, ...sums.map(([name, ...texts]) => element(
        "tr",
        {},
        element("th", { scope: "row", class: "text" }, name),
        ...texts.map((text) => element("td", {}, text)),
      ))),
    );
    host.append(...this.tools(title), element("div", { class: "scroller" }, table), this.footer);
    this.draw();
  }

  growTree() {
    const roots = [];
    const ancestors = [];
    for (const row of this.rows) {
      ancestors.length = Math.min(ancestors.length, row.depth);
      row.parent = ancestors.at(-1);
      (row.parent?.children ?? roots).push(row);
      ancestors.push(row);
    }
    return roots;
  }

  button(label, act, attributes = {}) {
    const button = element("button", { type: "button", ...attributes }, label);
    button.addEventListener("click", act);
    return button;
  }

  tools(title) {
    const tools = [];
    if (this.rows.length > FIRST_ROWS) {
      const label = `Filter ${title.toLowerCase()}`;
      const input = element("input", { type: "search", placeholder: label, "aria-label": label });
      input.addEventListener("input", () => this.filter(input.value.toLowerCase()));
      tools.push(input);
    }
    if (this.isTree) {
      tools.push(this.button("Expand all", () => this.setAllOpen(true)));
      tools.push(this.button("Collapse all", () => this.setAllOpen(false)));
    }
    return tools.length ? [element("div", { class: "tools" }, ...tools)] : [];
  }

  setAllOpen(isOpen) {
    for (const row of this.rows) row.isOpen = isOpen;
    this.draw();
  }

  filter(query) {
    this.query = query;
    this.limit = this.firstLimit;
    const searched = this.columns.flatMap((column, index) => (
      column.isText || column.heading === "PID" ? [index] : []
    ));
    for (const row of this.rows) {
      row.matches = searched.some((index) => row.texts[index].toLowerCase().includes(query));
      for (let above = row.parent; query && row.matches && above; above = above.parent) {
        above.matches = above.isOpen = true;
      }
    }
    this.draw();
  }

  // Clicks go round: the telling order, its reverse, then the report's own.
  sortBy(index) {
    const { isText } = this.columns[index];
    const orders = isText ? ["ascending", "descending"] : ["descending", "ascending"];
    const order = orders[orders.indexOf(this.headings[index].getAttribute("aria-sort")) + 1];
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    if (order) this.headings[index].setAttribute("aria-sort", order);

    const sign = order === "ascending" ? 1 : -1;
    const byColumn = (a, b) => {
      const [first, second] = [a.values[index], b.values[index]];
      // Unknown is neither small nor large, so it comes last either way.
      if (first === null || second === null) return (first === null) - (second === null);
      return sign * (isText ? byText(a.texts[index], b.texts[index]) : first - second);
    };
    const compare = (a, b) => (order && byColumn(a, b)) || a.place - b.place;
    this.roots.sort(compare);
    for (const row of this.rows) row.children.sort(compare);
    this.draw();
  }

  listed(rows, found = []) {
    for (const row of rows) {
      if (this.query && !row.matches) continue;
      found.push(row);
      if (row.isOpen) this.listed(row.children, found);
    }
    return found;
  }

  twig(row) {
    if (!row.children.length) return element("span", { class: "twig" });
    const toggle = () => {
      row.isOpen = !row.isOpen;
      this.draw();
      row.twig.focus();
    };
    const attributes = { class: "twig", "aria-expanded": row.isOpen, "aria-label": row.texts[0] };
    row.twig = this.button("", toggle, attributes);
    return row.twig;
  }

  cell(row, index) {
    const text = row.texts[index];
    if (index === 0) {
      const name = element("div", { class: "name" }, element("bdi", { title: text }, text));
      if (this.isTree) name.prepend(this.twig(row));
      if (row.mark) name.append(element("span", { class: "mark" }, row.mark));
      name.style.setProperty("--depth", Math.min(row.depth, MAX_INDENT_LEVELS));
      return element("th", { scope: "row", class: "text" }, name);
    }
    if (this.columns[index].isText) {
      return element("td", { class: "text" }, element("bdi", { title: text }, text));
    }
    const cell = element("td", {}, text);
    if (index === this.barColumn && this.longestBar && this.rows.length > 1) {
      cell.className = "bar";
      cell.style.setProperty("--share", row.values[index] / this.longestBar);
    }
    return cell;
  }

  draw() {
    const listed = this.listed(this.roots);
    const shown = listed.slice(0, this.limit);
    this.body.replaceChildren(...shown.map((row) => (
      element("tr", {}, ...this.columns.map((_, index) => this.cell(row, index)))
    )));
    const [some, all] = [shown.length, listed.length].map((count) => count.toLocaleString("en"));
    this.count.textContent = `${some} of ${all} ${this.query ? "matching rows" : "rows"}`;
    this.more.hidden = shown.length === listed.length;
    this.footer.hidden = this.more.hidden && !this.query;
  }
}

mount("section > .sheet", (host, data) => new Sheet(host, data));
