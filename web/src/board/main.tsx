import "../shared/styles";
import "./board.css";
import { render } from "preact";
import { colourWhileGrouped } from "../compare/grouping";
import { syncTable } from "../compare/view";
import { pollHealth } from "../health/findings";
import { pollCaptures } from "../profile/captures";
import { App } from "./App";
import { pollLogs, reportActivity } from "./logs";
import { recolour } from "./selection";

pollLogs();
pollCaptures();
syncTable();
recolour.value = colourWhileGrouped;
pollHealth();
reportActivity();
render(<App />, document.body.appendChild(document.createElement("div")));
