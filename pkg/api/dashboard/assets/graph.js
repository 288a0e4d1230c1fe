// Draws traffic over time, the latest reading at the right.

import { svg } from "./dom.js";
import { rate } from "./format.js";
import { pollMilliseconds, readings } from "./node.js";

// ceiling returns the round rate, in bytes per second, that tops a graph.
function ceiling(traffic) {
  const bits = 8 * Math.max(250, ...traffic.flatMap((reading) => [reading.received, reading.sent]));
  const power = 10 ** Math.floor(Math.log10(bits));
  return ([1, 2, 4, 6, 10].find((step) => step * power >= bits) * power) / 8;
}

// span is how many readings the width stands for: few at first, so that a page just opened shows something.
const span = (traffic) => Math.min(Math.max(traffic.length, 15), readings);

function curves(traffic, top, { left, right, high, low }) {
  if (traffic.length < 2) return [];
  const x = (i) => (right - ((traffic.length - 1 - i) * (right - left)) / (span(traffic) - 1)).toFixed(1);
  return ["received", "sent"].map((direction) => {
    const line = traffic.map((reading, i) => `${x(i)},${(low - (reading[direction] / top) * (low - high)).toFixed(1)}`).join(" ");
    return svg("g", { class: direction },
      svg("polygon", { points: `${x(0)},${low} ${line} ${right},${low}` }),
      svg("polyline", { points: line }));
  });
}

export function graph(traffic, width, height) {
  const top = ceiling(traffic);
  const box = { left: 72, right: width - 2, high: 10, low: height - 22 };
  const level = (share) => {
    const y = box.low - share * (box.low - box.high);
    return [
      svg("line", { class: "rule", x1: box.left, x2: box.right, y1: y, y2: y }),
      svg("text", { x: box.left - 8, y: y + 4, "text-anchor": "end" }, share ? rate(share * top) : "0"),
    ];
  };
  return svg("svg", { class: "graph", width, height, role: "img", "aria-label": "Traffic through the tunnel over time" },
    [0, 0.5, 1].map(level), curves(traffic, top, box),
    svg("text", { x: box.left, y: height - 4 }, `${((span(traffic) - 1) * pollMilliseconds) / 1000} s earlier`),
    svg("text", { x: box.right, y: height - 4, "text-anchor": "end" }, "latest"));
}

export function sparkline(traffic) {
  return traffic && svg("svg", { class: "graph", width: 96, height: 22, "aria-hidden": "true" },
    curves(traffic, ceiling(traffic), { left: 0, right: 96, high: 1, low: 21 }));
}
