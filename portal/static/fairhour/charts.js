// Draws each .chart from the figure inside it, in the page's own font and colours.
function drawCharts() {
  const page = getComputedStyle(document.documentElement);
  const colour = (name) => page.getPropertyValue(name).trim();
  const axis = { gridcolor: colour("--line"), linecolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true };
  const template = {
    layout: {
      font: { family: page.fontFamily, color: colour("--muted"), size: 12 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { l: 8, r: 8, t: 24, b: 8 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--text") }, namelength: -1 },
      xaxis: axis,
      yaxis: axis,
    },
  };
  for (const box of document.querySelectorAll(".chart")) {
    box.figure ??= JSON.parse(box.querySelector("script").textContent);
    const { data, layout } = box.figure;
    if (layout.height) box.style.height = `${layout.height}px`;
    // Plotly's tool bar would otherwise offer to upload the chart to its cloud.
    Plotly.react(box, data, { ...layout, template }, { responsive: true, displaylogo: false, showSendToCloud: false });
  }
}

drawCharts();
document.addEventListener("htmx:afterSettle", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
