for (const holder of document.querySelectorAll("[data-figure]")) {
  const { data, layout } = JSON.parse(holder.dataset.figure);
  holder.style.height = `${layout.height}px`;
  Plotly.newPlot(holder, data, layout, { responsive: true, displayModeBar: false, typesetMath: false });
}
