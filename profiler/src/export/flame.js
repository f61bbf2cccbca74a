// Zoom and search for each flame graph in the document.

/** @param {Element} graph */
function animate(graph) {
  const frames = [...graph.querySelectorAll("svg")].map((element) => ({
    element,
    name: (element.lastChild?.textContent ?? "").toLowerCase(),
    y: Number(element.getAttribute("y")),
    start: Number(element.dataset.start),
    end: Number(element.dataset.start) + Number(element.dataset.ns),
  }));
  const all = { y: 0, start: 0, end: frames.reduce((end, frame) => Math.max(end, frame.end), 0) };
  let focus = all;

  /** @param {typeof all} target */
  function zoom(target) {
    focus = target;
    const scale = 100 / (focus.end - focus.start);
    for (const { element, start, end, y } of frames) {
      const [from, to] = [Math.max(start, focus.start), Math.min(end, focus.end)];
      element.style.display = from < to ? "" : "none";
      element.classList.toggle("caller", y < focus.y);
      element.setAttribute("x", `${(from - focus.start) * scale}%`);
      element.setAttribute("width", `${Math.max(to - from, 0) * scale}%`);
    }
  }

  function search() {
    const wanted = (prompt("Find functions with this in their name:") ?? "").trim().toLowerCase();
    let [covered, time] = [0, 0];
    for (const { element, name, start, end } of frames) {
      const matches = name.includes(wanted);
      element.classList.toggle("other", !matches);
      // A frame comes before its callees, so recursion counts once.
      if (matches && start >= covered) [covered, time] = [end, time + end - start];
    }
    const status = graph.querySelector(".status");
    if (status) status.textContent = wanted && `${((100 * time) / all.end).toFixed(1)}% matches ${wanted}`;
  }

  for (const frame of frames) frame.element.addEventListener("click", () => zoom(focus === frame ? all : frame));
  graph.querySelector(".search")?.addEventListener("click", search);
  addEventListener("keydown", (event) => event.key === "Escape" && zoom(all));
}

addEventListener("load", () => document.querySelectorAll(".flame").forEach(animate));
