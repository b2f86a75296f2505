const named = document.querySelectorAll("[data-name]");
document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const element of named) {
    element.hidden = !element.dataset.name.toLowerCase().includes(wanted);
  }
});

// Pointing at a box of the diagram marks all that feeds it, and all that it feeds.
document.getElementById("flow").addEventListener("mouseover", (event) => {
  for (const element of document.querySelectorAll(".traced")) element.classList.remove("traced");
  const box = event.target.closest("figure > span");
  if (!box) return;
  const figure = box.parentNode;
  const boxes = [...figure.querySelectorAll("span")];
  figure.classList.add("traced");
  for (const [near, far] of [["start", "end"], ["end", "start"]]) {
    const reached = new Set([boxes.indexOf(box)]);
    for (const position of reached) {
      boxes[position].classList.add("traced");
      for (const link of figure.querySelectorAll(`[data-${near}="${position}"]`)) {
        link.classList.add("traced");
        reached.add(Number(link.dataset[far]));
      }
    }
  }
});
