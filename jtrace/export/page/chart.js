const AXIS_PX = 56;
const LANE_PX = 24;
const PANEL_PX = { first: 170, other: 96, time: 22 };
const LEAST_PEAK = 0.01;
const HUES = 8;
const MAX_PHASES_READ_OUT = 6;
const CLOCK_STEPS_S = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

const digits = (value) => value.toFixed(value >= 99.95 || !value ? 0 : value >= 9.995 ? 1 : 2);
const plain = (value) => String(Number(value.toPrecision(6)));
const hue = (number) => `var(--hue-${number % HUES})`;

function coloured(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

function amount(panel, value, show = digits) {
  if (value === null) return "not read";
  if (panel.unit === "%") return `${show(100 * value)}%`;
  const [factor, unit] = value >= 999.5 ? [0.001, "kW"] : value && value < 0.1 ? [1000, "mW"] : [1, "W"];
  return `${panel.isEstimated ? "~" : ""}${show(factor * value)} ${unit}`;
}

function duration(seconds) {
  return seconds < 0.9995 ? `${digits(seconds * 1000)} ms` : `${digits(seconds)} s`;
}

function clock(seconds, hasHours) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const pad = (number) => String(number).padStart(2, "0");
  return `${hasHours ? `${hours}:${pad(minutes)}` : minutes}:${pad(whole % 60)}`;
}

class Chart {
  constructor(host, data) {
    Object.assign(this, data, { host, chosen: null });
    for (const panel of this.panels) {
      panel.series.forEach((series, index) => {
        series.colour = panel.isStacked ? `var(--${series.label})` : hue(index);
      });
    }
    this.drawing = element("div", { "aria-hidden": true });
    this.cursor = element("div", { class: "cursor", hidden: "" });
    this.readout = element("div", { class: "readout", hidden: "" });
    const label = "Power and load over time. The arrow keys read out each stretch.";
    filled(host, { tabindex: 0, role: "application", "aria-label": label }, [
      this.drawing,
      this.cursor,
      element("div", { role: "status" }, this.readout),
    ]);
    for (const kind of ["pointermove", "pointerdown"]) {
      host.addEventListener(kind, (event) => this.point(event));
    }
    host.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.choose(null));
    host.addEventListener("blur", () => this.choose(null));
    host.addEventListener("keydown", (event) => this.press(event));
    this.draw();
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(host);
  }

  x(seconds) {
    return AXIS_PX + (seconds / this.wallS) * (this.width - AXIS_PX);
  }

  box(beginS, endS, y, height) {
    return { x: this.x(beginS), width: Math.max(0.5, this.x(endS) - this.x(beginS)), y, height };
  }

  draw() {
    if (this.width === this.host.clientWidth || this.host.clientWidth <= AXIS_PX) return;
    this.width = this.host.clientWidth;
    this.choose(null);
    const parts = this.panels.flatMap((panel, index) => [
      this.caption(panel.title, panel.series),
      this.plot(panel, index ? PANEL_PX.other : PANEL_PX.first),
    ]);
    if (this.stays.length || this.blurs.length) parts.unshift(this.caption("Phases", this.phaseKeys()), this.bands());
    this.drawing.replaceChildren(...parts, this.timeAxis());
  }

  caption(title, series) {
    const keys = series.map((each) => element("li", {}, ...this.key(each.label, each.colour)));
    return element("div", { class: "caption" }, element("h3", {}, title), element("ul", { class: "keys" }, ...keys));
  }

  key(label, colour) {
    return [coloured(element("i", { class: "swatch" }), colour), element("bdi", {}, label)];
  }

  // For bands that are too narrow for their names. Once colours repeat, a key would mislead.
  phaseKeys() {
    const drawn = [...new Set(this.stays.map(([, , phase]) => phase))];
    const keys = drawn.map((phase) => ({ label: this.phases[phase], colour: hue(phase) }));
    return new Set(keys.map((key) => key.colour)).size === keys.length ? keys : [];
  }

  bands() {
    const stays = this.stays.filter(([, , , lane]) => lane < this.maxLanes);
    const laneCount = (some) => some.reduce((most, [, , , lane]) => Math.max(most, lane + 1), 0);
    const besideBlurs = stays.filter(([beginS, endS]) => this.blurs.some(([b, e]) => b < endS && beginS < e));
    const blurLane = laneCount(besideBlurs);
    const lanes = Math.max(laneCount(stays), this.blurs.length ? blurLane + 1 : 0);
    const hatch = { id: "hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
    const svg = shape("svg", { height: lanes * LANE_PX }, shape("pattern", hatch, shape("line", { y2: 5 })));
    for (const [beginS, endS] of this.blurs) {
      svg.append(shape("rect", { class: "blur", ...this.box(beginS, endS, blurLane * LANE_PX, LANE_PX - 2) }));
    }
    for (const [beginS, endS, phase, lane] of stays) {
      const box = this.box(beginS, endS, lane * LANE_PX, LANE_PX - 2);
      if (box.width > 4) box.width -= 1;
      const band = shape("g", {}, shape("rect", { class: "band", ...box }), shape("rect", { class: "band-edge", ...box, height: 2 }));
      const name = this.phases[phase];
      const room = Math.floor((box.width - 6) / 7);
      if (room >= Math.min(4, name.length)) {
        const label = name.length > room ? `${[...name].slice(0, room - 1).join("")}\u2026` : name;
        band.append(shape("svg", box, shape("text", { class: "band-name", x: 4, y: 16 }, label)));
      }
      svg.append(coloured(band, hue(phase)));
    }
    return svg;
  }

  // A mean holds for its whole stretch, so the curve is steps. It breaks where nothing was read.
  runs(values) {
    const runs = [];
    values.forEach((value, index) => {
      if (value === null) return;
      const followsHole = index && this.stretches[index - 1][1] < this.stretches[index][0];
      if (!index || followsHole || values[index - 1] === null) runs.push([]);
      runs.at(-1).push(index);
    });
    return runs;
  }

  corners(run, values, y) {
    return run.flatMap((index) => this.stretches[index].map((seconds) => (
      `${this.x(seconds).toFixed(1)},${y(values[index]).toFixed(1)}`
    )));
  }

  plot(panel, height) {
    let floor = this.stretches.map(() => 0);
    const layers = panel.series.map(({ values, colour }) => {
      const layer = { colour, floor, tops: values.map((value, i) => (value === null ? null : value + floor[i])) };
      if (panel.isStacked) floor = floor.map((below, i) => layer.tops[i] ?? below);
      return layer;
    });
    const peak = layers.flatMap((layer) => layer.tops).reduce((a, b) => Math.max(a, b ?? 0), LEAST_PEAK);
    const step = roundStep(peak / Math.round(height / 24));
    const top = Math.max(peak * 1.04, step);
    const y = (value) => height - (value / top) * (height - 4);

    const svg = shape("svg", { height: height + 4 });
    for (const [beginS, endS, phase, lane] of this.stays) {
      const box = this.box(beginS, endS, 0, height);
      if (!lane && box.width > 2) svg.append(coloured(shape("rect", { class: "tint", ...box }), hue(phase)));
    }
    for (let level = 0; level <= top; level += step) {
      svg.append(
        shape("line", { class: "grid", x1: AXIS_PX, x2: this.width, y1: y(level), y2: y(level) }),
        shape("text", { x: AXIS_PX - 6, y: y(level) + 4, "text-anchor": "end" }, amount(panel, level, plain)),
      );
    }
    for (const { colour, floor: below, tops } of layers) {
      const outlines = this.runs(tops).map((run) => {
        const back = panel.isStacked ? this.corners(run, below, y).reverse() : [];
        return `M${[...this.corners(run, tops, y), ...back].join("L")}`;
      });
      svg.append(coloured(shape("path", { class: panel.isStacked ? "area" : "line", d: outlines.join("") }), colour));
    }
    return svg;
  }

  timeAxis() {
    const least = this.wallS / Math.max(2, (this.width - AXIS_PX) / 70);
    const isClock = this.wallS >= 180;
    const step = (isClock && CLOCK_STEPS_S.find((each) => each >= least)) || roundStep(least);
    const svg = shape("svg", { height: PANEL_PX.time });
    for (let tick = 0; this.x(tick * step) < this.width - 20; tick += 1) {
      const [seconds, x] = [tick * step, this.x(tick * step)];
      const label = isClock ? clock(seconds, this.wallS >= 3600) : `${plain(seconds)} s`;
      svg.append(
        shape("line", { class: "grid", x1: x, x2: x, y1: -4, y2: 3 }),
        shape("text", { x, y: 16, "text-anchor": "middle" }, label),
      );
    }
    return svg;
  }

  point({ clientX, clientY }) {
    const { left, top } = this.host.getBoundingClientRect();
    const index = this.stretches.findIndex(([, endS]) => this.x(endS) >= clientX - left);
    this.choose(index < 0 ? this.stretches.length - 1 : index, clientX - left, clientY - top);
  }

  press(event) {
    const last = this.stretches.length - 1;
    const stride = event.shiftKey ? 10 : 1;
    const index = {
      ArrowRight: Math.min(last, (this.chosen ?? -1) + stride),
      ArrowLeft: Math.max(0, (this.chosen ?? last + 1) - stride),
      Home: 0,
      End: last,
      Escape: null,
    }[event.key];
    if (index === undefined || event.altKey) return;
    event.preventDefault();
    this.choose(index);
  }

  // Each phase's time in the stretch. Where a blur reaches outside it, that can only be apportioned.
  phaseLines([fromS, untilS]) {
    const found = new Map();
    const add = (phase, seconds, isRough) => {
      const earlier = found.get(phase) ?? { seconds: 0, isRough: false };
      if (seconds > 0) found.set(phase, { seconds: earlier.seconds + seconds, isRough: earlier.isRough || isRough });
    };
    const overlap = (beginS, endS) => Math.min(endS, untilS) - Math.max(beginS, fromS);
    for (const [beginS, endS, phase] of this.stays) add(phase, overlap(beginS, endS), false);
    for (const [beginS, endS, parts] of this.blurs) {
      const share = overlap(beginS, endS) / (endS - beginS);
      if (share > 0) for (const [phase, seconds] of parts) add(phase, seconds * share, share < 1);
    }
    const longest = [...found].sort(([, a], [, b]) => b.seconds - a.seconds);
    const lines = longest.slice(0, MAX_PHASES_READ_OUT).map(([phase, { seconds, isRough }]) => (
      this.line(this.phases[phase], hue(phase), `${isRough ? "~" : ""}${duration(seconds)}`)
    ));
    if (longest.length > lines.length) lines.push(element("p", {}, `and ${longest.length - lines.length} more`));
    return lines.length ? [element("small", {}, "Phases"), ...lines] : [];
  }

  line(label, colour, figure) {
    return element("p", {}, ...this.key(label, colour), " ", element("b", {}, figure));
  }

  panelLines(panel, index) {
    const values = panel.series.map((series) => series.values[index]);
    const lines = panel.series.map(({ label, colour }, i) => this.line(label, colour, amount(panel, values[i])));
    if (panel.isStacked && values.length > 1 && !values.includes(null)) {
      lines.push(this.line("all", "transparent", amount(panel, values.reduce((a, b) => a + b))));
    }
    return [element("small", {}, panel.title), ...lines];
  }

  period([beginS, endS]) {
    if (this.wallS >= 180 && endS - beginS >= 0.99) {
      return [beginS, endS].map((seconds) => clock(seconds, this.wallS >= 3600)).join(" to ");
    }
    const decimals = Math.min(6, Math.max(0, 1 - Math.floor(Math.log10(endS - beginS))));
    return `${beginS.toFixed(decimals)} to ${endS.toFixed(decimals)} s`;
  }

  choose(index, pointerX, pointerY = 0) {
    this.cursor.hidden = this.readout.hidden = index === null;
    const isNew = index !== this.chosen;
    this.chosen = index;
    if (index === null) return;
    const stretch = this.stretches[index];
    const { x, width } = this.box(...stretch);
    if (isNew) {
      Object.assign(this.cursor.style, { left: `${x}px`, width: `${width}px` });
      this.readout.replaceChildren(
        element("b", {}, this.period(stretch)),
        ...this.phaseLines(stretch),
        ...this.panels.flatMap((panel) => this.panelLines(panel, index)),
      );
    }
    const { offsetWidth, offsetHeight } = this.readout;
    const near = pointerX ?? x + width / 2;
    const left = near + 16 + offsetWidth > this.width ? near - 16 - offsetWidth : near + 16;
    const top = Math.min(pointerY - offsetHeight / 2, this.host.clientHeight - offsetHeight);
    Object.assign(this.readout.style, { left: `${Math.max(0, left)}px`, top: `${Math.max(0, top)}px` });
  }
}

mount(".chart", (host, data) => new Chart(host, data));
