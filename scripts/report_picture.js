// Lists the boxes and lines of text that the browser has laid out, down to the end of `last`.
(last) => {
  const height = Math.ceil(document.querySelector(last).getBoundingClientRect().bottom) + 20;
  const shapes = [], later = [];
  const box = ({ x, y, width, height }, more) => shapes.push({ x, y, width, height, ...more });

  function addElement(element) {
    const style = getComputedStyle(element), area = element.getBoundingClientRect();
    if (element.tagName === "rect") return box(area, { fill: style.fill, opacity: style.opacity });
    if (element.tagName === "path") {
      const { a, d, e, f } = element.getScreenCTM(), { stroke, fill } = style;
      return shapes.push({ x: e, y: f, scale: [a, d], path: element.getAttribute("d"), stroke, fill });
    }
    if (element.placeholder) {
      later.push({ x: area.x + 13, y: area.y + area.height / 2 + 5, text: element.placeholder, fill: "#57606a", size: 14 });
    }
    const rx = parseFloat(style.borderRadius);
    if (style.backgroundColor !== "rgba(0, 0, 0, 0)") box(area, { fill: style.backgroundColor, rx });
    if (parseFloat(style.borderTopWidth)) {
      box(area, { fill: "none", stroke: style.borderTopColor, rx });
    } else if (parseFloat(style.borderBottomWidth)) {
      box({ x: area.x, y: area.bottom, width: area.width, height: 1 }, { fill: style.borderBottomColor });
    }
  }

  function addText(node) {
    const style = getComputedStyle(node.parentElement), range = document.createRange();
    let line = null;
    for (const word of node.data.matchAll(/\S/gu)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const { x, y, right, height } = range.getBoundingClientRect();
      if (!line || line.top !== y) {
        line = { x, y: y + 0.8 * height, top: y, start: word.index, fill: style.color,
                 size: parseFloat(style.fontSize), bold: style.fontWeight > 500,
                 mono: style.fontFamily.includes("monospace") };
        shapes.push(line);
      }
      line.text = node.data.slice(line.start, word.index + word[0].length).replace(/\s+/g, " ");
      line.width = right - line.x;
    }
  }

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_ELEMENT | NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, isText = node.nodeType === Node.TEXT_NODE;
    const element = isText ? node.parentElement : node;
    if (getComputedStyle(element).clipPath === "none") (isText ? addText : addElement)(node);
  }
  return { height, shapes: [...shapes, ...later].filter((shape) => shape.y < height - 20) };
}
