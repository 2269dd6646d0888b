import { saveFile } from "../api";
import { palette } from "../theme";

const MARGIN = 16;
const TITLE_HEIGHT = 28;
const ROW_HEIGHT = 18;
const MAX_ROWS = 20;

/** Downloads a plot as a self-contained PNG, with a title, a background and a legend. */
export function savePicture(plot: HTMLCanvasElement, title: string, legend: { name: string; colour: string }[]): void {
  const colours = palette.value;
  const rows = legend.slice(0, MAX_ROWS);
  if (legend.length > MAX_ROWS) rows.push({ name: `and ${legend.length - MAX_ROWS} more`, colour: colours.surface });
  const { clientWidth: width, clientHeight: height } = plot;
  const context = document.createElement("canvas").getContext("2d") as CanvasRenderingContext2D;
  const { canvas } = context;
  canvas.width = (width + 2 * MARGIN) * devicePixelRatio;
  canvas.height = (TITLE_HEIGHT + height + rows.length * ROW_HEIGHT + 2 * MARGIN) * devicePixelRatio;
  context.fillStyle = colours.surface;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.translate(MARGIN, MARGIN);
  context.textBaseline = "top";
  context.fillStyle = colours.text;
  context.font = `600 14px ${colours.font}`;
  context.fillText(title, 0, 0, width);
  context.drawImage(plot, 0, TITLE_HEIGHT, width, height);
  context.font = `12px ${colours.font}`;
  rows.forEach(({ name, colour }, index) => {
    const top = TITLE_HEIGHT + height + 6 + index * ROW_HEIGHT;
    context.fillStyle = colour;
    context.fillRect(0, top + 4, 14, 4);
    context.fillStyle = colours.text;
    context.fillText(name, 22, top, width - 22);
  });
  canvas.toBlob((blob) => blob && saveFile(blob, `${title}.png`));
}
