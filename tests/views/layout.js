// The texts of our figures, and of Optuna's importance chart, that are clipped or lie over one another.
(selector) => {
  const faults = [];
  for (const figure of document.querySelectorAll(selector)) {
    const frame = figure.getBoundingClientRect();
    const texts = [...figure.querySelectorAll("svg text")]
      .map((node) => ({ words: node.textContent, box: node.getBoundingClientRect(), node }))
      .filter(({ words, box }) => words.trim() && box.width);
    texts.forEach(({ words, box, node }, index) => {
      const outside = box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1;
      if (outside || box.top < frame.top - 1) faults.push(`clipped: ${words}`);
      for (const other of texts.slice(0, index)) {
        const across = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const down = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        const slanted = /rotate\((?!0|-?90)/.test(node.getAttribute("transform"));
        if (across > 1 && down > 3 && !slanted) faults.push(`overlap: ${words} / ${other.words}`);
      }
    });
  }
  return faults;
};
