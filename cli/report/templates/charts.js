function drawCharts(within) {
  const drawn = [...within.querySelectorAll("[data-figure]")].map((holder) => {
    const { data, layout } = JSON.parse(holder.dataset.figure);
    holder.style.height = `${layout.height}px`;
    return Plotly.newPlot(holder, data, layout, { responsive: true, displayModeBar: false, typesetMath: false });
  });
  return Promise.all(drawn);
}

drawCharts(document);
